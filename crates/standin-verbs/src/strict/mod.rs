//! The strict data path. Threads play the adapter, and processes exchange packets over sockets.

mod completion;
mod post;
mod requester;
mod responder;
mod wire;

use rdma_mummy_sys::verbs_context;

pub use completion::CompletionQueue;
pub use post::{ReceiveQueue, Work};
pub use wire::first_number;

pub fn install(extended: &mut verbs_context) {
    extended.modify_cq = Some(completion::modify_cq);
    let ops = &mut extended.context.ops;
    ops.post_send = Some(post::post_send);
    ops.post_recv = Some(post::post_recv);
    ops.post_srq_recv = Some(post::post_recv);
    ops.poll_cq = Some(completion::poll_cq);
    ops.req_notify_cq = Some(completion::req_notify_cq);
}
