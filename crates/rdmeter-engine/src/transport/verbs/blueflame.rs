//! mlx5's switch for BlueFlame: writing a request to the adapter, in place of ringing a doorbell.
//!
//! The rules are those of `post_send_db` in the provider's qp.c.

use rdmeter_record::{BlueFlame, Op, QpType, Switch};

use super::device::Device;
use super::plan::{QueuePlan, is_chased};
use crate::Result;
use crate::error::unsupported;
use crate::transport::Flow;

/// The provider reads both when a device is opened.
const SHUT_UP: &str = "MLX5_SHUT_UP_BF";
const PREFER: &str = "MLX5_POST_SEND_PREFER_BF";
/// Half of the usual register.
const LARGEST_REQUEST: u32 = 256;

/// What a worker's environment needs for this setting.
pub fn environment(setting: Option<Switch>) -> &'static [(&'static str, &'static str)] {
    match setting {
        Some(Switch::On) => &[(SHUT_UP, "0"), (PREFER, "1")],
        Some(Switch::Off) => &[(SHUT_UP, "1")],
        Some(Switch::Auto) | None => &[],
    }
}

/// How this process's posts stand. `None` if it posts nothing, or the device has no switch.
pub fn state(
    device: &Device,
    setting: Switch,
    flow: Option<Flow>,
    plan: &QueuePlan,
) -> Result<Option<BlueFlame>> {
    let Some(flow) = flow else { return Ok(None) };
    if !device.is_mlx5() {
        return match setting {
            Switch::Auto => Ok(None),
            _ => Err(unsupported!(
                "{} has no BlueFlame switch, which only mlx5 has: leave --blueflame out",
                device.name
            )),
        };
    }
    let is_set = |name| std::env::var_os(name).map(|value| value != "0");
    let alone = flow.batch == 1 && !is_chased(&flow);
    Ok(Some(BlueFlame {
        on: !is_set(SHUT_UP).unwrap_or(false),
        eligible: alone
            && (plan.inline > 0 || is_set(PREFER).unwrap_or(true))
            && request_size(flow.op, plan) <= LARGEST_REQUEST,
    }))
}

/// A control segment, the segments that address the target, and the data or a pointer to it.
fn request_size(op: Op, plan: &QueuePlan) -> u32 {
    let addressing = match op {
        Op::Send if plan.kind == QpType::Ud => 48,
        Op::Send => 0,
        Op::Write | Op::WriteImm | Op::Read => 16,
        Op::FetchAdd | Op::CmpSwap => 32,
    };
    16 + addressing + (4 + plan.inline).next_multiple_of(16)
}
