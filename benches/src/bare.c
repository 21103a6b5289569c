/*
 * The least that a program can do to stream 8-byte writes through a provider: the ceiling itself.
 * Its queue pair and its requests are those of rdmeter: a thread domain, only the operation that
 * it uses, inline payloads, and addresses that move through a page.
 *
 * usage: bare CHAIN SIGNAL_EVERY MESSAGES. It prints messages a second.
 */
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { DEPTH = 128, SIZE = 8, LINE = 64, PAGE = 4096 };

static _Alignas(PAGE) char memory[2 * PAGE];

static void require(int holds, const char *step)
{
	if (!holds) {
		perror(step);
		exit(1);
	}
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;

	require(!ibv_query_port(qp->context, 1, &port), "ibv_query_port");
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = port.active_mtu,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1 },
	};
	const int masks[] = {
		IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
		IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
			IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
		IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
			IBV_QP_MAX_QP_RD_ATOMIC,
	};
	for (int step = 0; step < 3; step++) {
		attr.qp_state = IBV_QPS_INIT + step;
		require(!ibv_modify_qp(qp, &attr, masks[step] | IBV_QP_STATE), "ibv_modify_qp");
	}
}

static struct ibv_qp *open_queue_pair(struct ibv_mr **region)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	require(devices && devices[0], "ibv_get_device_list");
	struct ibv_context *context = ibv_open_device(devices[0]);
	require(context != NULL, "ibv_open_device");
	struct ibv_parent_domain_init_attr parts = {
		.pd = ibv_alloc_pd(context),
		.td = ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }),
	};
	struct ibv_cq *cq = ibv_create_cq(context, DEPTH, NULL, NULL, 0);
	require(parts.pd && parts.td && cq, "the domains or the completion queue");
	*region = ibv_reg_mr(parts.pd, memory, sizeof(memory),
			     IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	struct ibv_qp_init_attr_ex attr = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = DEPTH, .max_send_sge = 1, .max_inline_data = SIZE },
		.qp_type = IBV_QPT_RC,
		.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
		.pd = ibv_alloc_parent_domain(context, &parts),
		.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
	};
	require(*region && attr.pd, "the region or the parent domain");
	struct ibv_qp *qp = ibv_create_qp_ex(context, &attr);
	require(qp != NULL, "ibv_create_qp_ex");
	connect_to_itself(qp);
	return qp;
}

int main(int count, char **arguments)
{
	require(count == 4, "usage: bare CHAIN SIGNAL_EVERY MESSAGES");
	const long chain = atol(arguments[1]), every = atol(arguments[2]), all = atol(arguments[3]);
	require(chain > 0 && chain * LINE <= PAGE && every % chain == 0 && every <= DEPTH, "the shape");

	struct ibv_mr *region;
	struct ibv_qp *qp = open_queue_pair(&region);
	const uint64_t source = (uintptr_t)memory, target = source + PAGE;
	static struct ibv_sge entries[PAGE / LINE];
	static struct ibv_send_wr requests[PAGE / LINE];
	for (long index = 0; index < chain; index++) {
		entries[index] = (struct ibv_sge){ source + index * LINE, SIZE, region->lkey };
		requests[index] = (struct ibv_send_wr){
			.next = index + 1 < chain ? &requests[index + 1] : NULL,
			.sg_list = &entries[index],
			.num_sge = 1,
			.opcode = IBV_WR_RDMA_WRITE,
			.send_flags = IBV_SEND_INLINE,
			.wr.rdma = { target + index * LINE, region->rkey },
		};
	}

	struct ibv_send_wr *last = &requests[chain - 1], *refused;
	struct ibv_wc completions[64];
	long posted = 0, completed = 0, unsignalled = 0;
	const double start = now();
	while (completed < all) {
		for (; posted + chain - completed <= DEPTH; posted += chain) {
			if (chain == 1) {
				const uint64_t offset = (uint64_t)posted * LINE % PAGE;

				entries[0].addr = source + offset;
				requests[0].wr.rdma.remote_addr = target + offset;
			}
			unsignalled = unsignalled + chain == every ? 0 : unsignalled + chain;
			last->send_flags = IBV_SEND_INLINE | (unsignalled ? 0 : IBV_SEND_SIGNALED);
			require(!ibv_post_send(qp, requests, &refused), "ibv_post_send");
		}
		const int found = ibv_poll_cq(qp->send_cq, 64, completions);

		require(found >= 0 && (found == 0 || completions[found - 1].status == 0), "ibv_poll_cq");
		completed += found * every;
	}
	printf("%.0f\n", (double)completed / (now() - start));
	return 0;
}
