//! What a port's counters mean, going by the names that the kernel's drivers give them.

/// Words that mark an error: something was refused, damaged, lost or sent again. Congestion is none,
/// so `port_xmit_wait`, ECN marks, CNPs and slow restarts count as traffic.
const ERROR_WORDS: &str = "crc discards downed drop dropped drops dup duplicate err error errors errs \
                           exceeded icrc impaired invalid missing nak naks oos retrans retransmits rnr \
                           rsts rto timeout timeouts truncated unresponsive";
const ERROR_PHRASES: [&str; 2] = ["_out_of_", "_no_routes_"];
/// All of mlx4's diagnostic counters, and the faults that bnxt_re's responder finds.
const ERROR_PREFIXES: [&str; 4] = ["rq_num_", "sq_num_", "num_cqovf", "res_"];

/// The name's words in lower case, each between underscores. irdma and cxgb4 write camel case, and
/// some of irdma's names have spaces.
fn words(name: &str) -> String {
    let (mut words, mut last) = (String::from("_"), '_');
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && (last.is_ascii_lowercase() || last.is_ascii_digit()) {
            words.push('_');
        }
        words.push(if letter == ' ' { '_' } else { letter.to_ascii_lowercase() });
        last = letter;
    }
    words + "_"
}

pub fn is_error(name: &str) -> bool {
    let words = words(name);
    ERROR_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || ERROR_PHRASES.iter().any(|phrase| words.contains(phrase))
        || words.split('_').any(|word| ERROR_WORDS.split(' ').any(|error| error == word))
}

/// Whether it counts packets that found no receive posted. The last is mlx4's, for datagrams.
pub fn is_receiver_not_ready(name: &str) -> bool {
    let words = words(name);
    ["_rnr_", "_out_of_buffer_", "_udsdprd_"].iter().any(|phrase| words.contains(phrase))
}

/// Files that lie among the counters and count nothing: a setting, and bnxt_re's current levels.
pub fn is_counter(name: &str) -> bool {
    !["lifespan", "active_", "watermark_", "db_fifo_register"]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Whether it is one of InfiniBand's standard counters and at its maximum, where it stays until it
/// is reset. The widths are those in the kernel's `drivers/infiniband/core/sysfs.c`.
pub fn is_saturated(name: &str, value: u64) -> bool {
    let bits = match name {
        "local_link_integrity_errors" | "excessive_buffer_overrun_errors" => 4,
        "link_error_recovery"
        | "link_downed"
        | "port_xmit_constraint_errors"
        | "port_rcv_constraint_errors" => 8,
        "symbol_error"
        | "port_rcv_errors"
        | "port_rcv_remote_physical_errors"
        | "port_rcv_switch_relay_errors"
        | "port_xmit_discards"
        | "VL15_dropped" => 16,
        // Most adapters have 64 bits for all but the first, and then pass this value at once.
        "port_xmit_wait" | "port_xmit_data" | "port_rcv_data" | "port_xmit_packets"
        | "port_rcv_packets" => 32,
        _ => return false,
    };
    value == (1 << bits) - 1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each driver: errors that mean "receiver not ready", other errors, and the rest.
    const DRIVERS: [(&str, &str, &str, &str); 10] = [
        (
            "InfiniBand, which is all that qedr has",
            "",
            "symbol_error,link_error_recovery,link_downed,port_rcv_errors,port_xmit_discards,\
             port_rcv_constraint_errors,excessive_buffer_overrun_errors,VL15_dropped",
            "port_xmit_data,port_rcv_packets,port_xmit_wait,unicast_xmit_packets",
        ),
        (
            "mlx5",
            "out_of_buffer,vport_out_of_buffer,rnr_nak_retry_err,req_rnr_retries_exceeded",
            "out_of_sequence,duplicate_request,packet_seq_err,local_ack_timeout_err,resp_cqe_error,\
             req_remote_invalid_request,roce_adp_retrans,rx_icrc_encapsulated",
            "rx_write_requests,rx_dct_connect,np_cnp_sent,rp_cnp_ignored,\
             np_ecn_marked_roce_packets,roce_slow_restart,roce_slow_restart_trans",
        ),
        (
            "mlx4",
            "rq_num_rnr,sq_num_rnr,rq_num_udsdprd",
            "rq_num_lle,sq_num_tree,sq_num_to,rq_num_dup,num_cqovf",
            "",
        ),
        (
            "irdma",
            "RNR sent,RNR received",
            "rxVlanErrors,ip4InDiscards,ip6InTruncatedPkts,ip4OutNoRoutes,tcpRetransSegs,\
             RetransSegs,InProtoErrors,Nak Sequence Error,RTO,Rcvd Out of order packets,CRC errors",
            "cnpHandled,cnpIgnored,RxECNMrkd,ip4OutOctets,ip4InReasmRqd,ip6OutSegRqd,iwRdmaInv,\
             iwOutRdmaWrites,RxUDP,ord limit count,Rx atomics",
        ),
        (
            "bnxt_re",
            "rnr_naks_rcvd,rx_out_of_buffer",
            "to_retransmits,missing_resp,dup_req,seq_err_naks_rcvd,max_retry_exceeded,\
             rx_roce_discards,res_exceed_max,res_length_mismatch,res_rx_no_perm,res_irrq_oflow,\
             res_unaligned_atomic,oos_drop_count",
            "tx_read_resp,rx_send_req,rx_roce_good_pkts,rx_ecn_marked_pkts,pacing_alerts",
        ),
        (
            "efa",
            "",
            "rx_drops,rdma_read_wr_err,cmds_err,retrans_pkts,retrans_timeout_events,\
             unresponsive_remote_events,impaired_remote_conn_events",
            "send_wrs,rdma_read_resp_bytes,submitted_cmds,keep_alive_rcvd",
        ),
        ("hns", "", "rx_err_pkt,trp_get_mpt_err_pkt", "rx_rc_pkt,tx_cnp_pkt,ecn_doorbell,cq_cqe"),
        ("cxgb4", "", "ip4RetransSegs,ip6OutRsts", "ip4InSegs,ip6OutSegs"),
        (
            "erdma",
            "",
            "hw_disable_drop_cnt,hw_rx_pps_limit_drop_cnt",
            "hw_tx_reqs_cnt,hw_rx_bytes_cnt",
        ),
        (
            "rxe",
            "rcvd_rnr_err,send_rnr_err,retry_rnr_exceeded_err",
            "duplicate_request,out_of_seq_request,rcvd_seq_err,completer_retry_err,send_err",
            "sent_pkts,ack_deferred,rdma_recvs",
        ),
    ];

    #[test]
    fn each_drivers_errors_are_told_from_its_traffic_and_congestion() {
        for (driver, not_ready, errors, rest) in DRIVERS {
            for (names, expected) in
                [(not_ready, (true, true)), (errors, (true, false)), (rest, (false, false))]
            {
                for name in names.split_terminator(',') {
                    let found = (is_error(name), is_receiver_not_ready(name));
                    assert_eq!(found, expected, "{driver}: {name}");
                }
            }
        }
    }

    #[test]
    fn a_counter_is_saturated_only_at_the_maximum_of_its_own_width() {
        for (name, most) in [
            ("local_link_integrity_errors", 15),
            ("link_downed", 255),
            ("symbol_error", 65_535),
            ("port_xmit_wait", u32::MAX.into()),
        ] {
            let found = [most - 1, most, most + 1].map(|value| is_saturated(name, value));
            assert_eq!(found, [false, true, false], "{name}");
        }
        assert!(!is_saturated("symbol_error", 255) && !is_saturated("out_of_buffer", 65_535));
    }
}
