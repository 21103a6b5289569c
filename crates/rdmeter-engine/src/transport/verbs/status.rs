//! What a failed completion means.

use std::io;

use cqwait::verbs::WorkCompletion;

/// The name and likely cause of each `ibv_wc_status`, in the order of its values.
const STATUSES: [(&str, &str); 22] = [
    ("SUCCESS", "it succeeded"),
    ("LOC_LEN_ERR", "a message was longer than its buffer or than the port allows"),
    ("LOC_QP_OP_ERR", "the device rejected the request; it may not support this operation"),
    ("LOC_EEC_OP_ERR", "an end-to-end context rejected the request"),
    ("LOC_PROT_ERR", "a local buffer is not registered for this use"),
    ("WR_FLUSH_ERR", "the queue pair had already failed; the link or the other end may be gone"),
    ("MW_BIND_ERR", "a memory window could not be bound"),
    ("BAD_RESP_ERR", "the other end's device sent an unexpected response"),
    ("LOC_ACCESS_ERR", "an incoming write was not allowed into its buffer"),
    ("REM_INV_REQ_ERR", "the other end's device found the request invalid; compare the two MTUs"),
    (
        "REM_ACCESS_ERR",
        "the other end's memory did not allow it; check that end's IOMMU and kernel log",
    ),
    ("REM_OP_ERR", "the other end's device could not carry it out; check that end's kernel log"),
    (
        "RETRY_EXC_ERR",
        "no acknowledgement came back; check that the two ports reach each other (--device, \
         --gid-index), that the path carries this MTU, and that no firewall drops UDP port 4791",
    ),
    ("RNR_RETRY_EXC_ERR", "packets arrive, but the other end had no receive posted for too long"),
    ("LOC_RDD_VIOL_ERR", "a reliable datagram domain did not match"),
    ("REM_INV_RD_REQ_ERR", "the other end found a reliable datagram invalid"),
    ("REM_ABORT_ERR", "the other end aborted the operation"),
    ("INV_EECN_ERR", "an end-to-end context number was invalid"),
    ("INV_EEC_STATE_ERR", "an end-to-end context was in the wrong state"),
    ("FATAL_ERR", "the device has failed; check the kernel log"),
    ("RESP_TIMEOUT_ERR", "no response came in time; check the link"),
    ("GENERAL_ERR", "the device gave no reason; check the kernel log"),
];

#[cold]
pub fn explain_status(completion: &WorkCompletion) -> io::Error {
    let WorkCompletion { status, vendor_err, .. } = completion;
    let (name, meaning) = STATUSES
        .get(*status as usize)
        .unwrap_or(&("UNKNOWN", "rdmeter does not know this status; check the kernel log"));
    io::Error::other(format!(
        "an operation failed with IBV_WC_{name} (status {status}, vendor error {vendor_err:#x}): {meaning}"
    ))
}

#[cfg(test)]
mod tests {
    use rdma_mummy_sys::{ibv_wc, ibv_wc_status};

    use super::*;

    #[test]
    fn statuses_line_up_with_the_header() {
        let name = |status: u32| STATUSES[status as usize].0;
        assert_eq!(name(ibv_wc_status::IBV_WC_WR_FLUSH_ERR), "WR_FLUSH_ERR");
        assert_eq!(name(ibv_wc_status::IBV_WC_RETRY_EXC_ERR), "RETRY_EXC_ERR");
        assert_eq!(name(ibv_wc_status::IBV_WC_GENERAL_ERR), "GENERAL_ERR");
        let unknown = WorkCompletion { status: 99, ..Default::default() };
        assert!(explain_status(&unknown).to_string().contains("status 99"));
    }

    #[test]
    fn cqwait_lays_out_a_completion_as_the_header_does() {
        use std::mem::offset_of;
        assert_eq!(size_of::<WorkCompletion>(), size_of::<ibv_wc>());
        assert_eq!(offset_of!(WorkCompletion, vendor_err), offset_of!(ibv_wc, vendor_err));
        assert_eq!(offset_of!(WorkCompletion, dlid_path_bits), offset_of!(ibv_wc, dlid_path_bits));
    }
}
