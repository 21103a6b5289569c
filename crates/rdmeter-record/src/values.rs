//! The values that settings take, as typed and as recorded.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Percent, units};

/// A setting's value. One item of a list may stand for several, as `1..4M` does.
pub(crate) trait Value: Sized + Display + FromStr<Err = String> {
    fn expand(item: &str) -> Result<Vec<Self>, String> {
        Ok(vec![item.parse()?])
    }

    /// Adds the values of a comma-separated list.
    fn extend(list: &mut Vec<Self>, text: &str) -> Result<(), String> {
        text.split(',')
            .try_for_each(|item| Self::expand(item.trim()).map(|values| list.extend(values)))
    }
}

/// The choice that `text` may be a misspelling of.
pub fn nearest<'a>(text: &str, choices: &[&'a str]) -> Option<&'a str> {
    let nearest = choices.iter().min_by_key(|choice| strsim::damerau_levenshtein(text, choice));
    nearest.filter(|choice| strsim::normalized_damerau_levenshtein(text, choice) >= 0.5).copied()
}

pub(crate) fn unknown(text: &str, choices: &[&str]) -> String {
    let hint = nearest(text, choices).map(|choice| format!("; did you mean '{choice}'?"));
    format!("'{text}' is not one of {}{}", choices.join(", "), hint.unwrap_or_default())
}

/// Records a value as the text that would be typed for it.
macro_rules! recorded_as_text {
    ($name:ty $(, $($choice:literal),+ $(; $($other:ident = $other_text:literal),+)?)?) => {
        impl Value for $name {}

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({"type": "string" $(, "enum": [$($choice),+ $($(, $other_text)+)?])?})
            }
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                match String::deserialize(from)?.as_str() {
                    $($($($other_text => Ok(Self::$other),)+)?)?
                    text => text.parse().map_err(serde::de::Error::custom),
                }
            }
        }
    };
}

pub(crate) use recorded_as_text;

macro_rules! choices {
    // An imported value can be in a record, but cannot be typed.
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal),+ $(,)? }
     $(imported { $($other:ident = $other_text:literal),+ })?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)+
            $($(#[doc = concat!("`", $other_text, "`")] $other,)+)?
        }

        impl Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                    $($(Self::$other => $other_text,)+)?
                })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($text => Ok(Self::$variant),)+
                    _ => Err(unknown(text, &[$($text),+])),
                }
            }
        }

        recorded_as_text!($name, $($text),+ $(; $($other = $other_text),+)?);
    };
}

choices! {
    /// What carries the messages.
    Transport { Verbs = "verbs", Shm = "shm", Tcp = "tcp", Udp = "udp", Rsocket = "rsocket" }
}
choices! {
    /// The operation that is posted.
    Op {
        Write = "write",
        WriteImm = "write-imm",
        Send = "send",
        Read = "read",
        FetchAdd = "fetch-add",
        CmpSwap = "cmp-swap",
    }
}
choices! {
    /// The type of queue pair. Only imported results have `xrc`, `dc` or `raw-ethernet`.
    QpType { Rc = "rc", Uc = "uc", Ud = "ud", Srd = "srd" }
    imported { Xrc = "xrc", Dc = "dc", RawEthernet = "raw-ethernet" }
}
choices! {
    /// The calls that post requests: `ibv_post_send`, or the `ibv_wr_*` family.
    #[non_exhaustive]
    Post { Auto = "auto", Classic = "classic", Extended = "extended" }
}
choices! {
    /// What `lat` times.
    Measure { Completion = "completion", PingPong = "pingpong", Delivery = "delivery" }
}
choices! {
    /// How queue pairs find each other.
    Connect { Auto = "auto", Control = "control", Cm = "cm" }
}
choices! {
    /// A feature that can be forced or left to rdmeter.
    Switch { Auto = "auto", On = "on", Off = "off" }
}

choices! {
    /// Whether one buffer serves every message, or a pool that no cache holds.
    Buffering { Hot = "hot", Cold = "cold" }
}
choices! {
    /// The kind of page that buffers are in.
    Pages { Normal = "normal", Huge = "huge" }
}
choices! {
    /// Whether memory is registered once, or for each message.
    Registration { Reuse = "reuse", Each = "each" }
}
choices! {
    /// Where the kernel's work runs, relative to the thread.
    Irq { Any = "any", Same = "same", Other = "other" }
}

impl Transport {
    /// Sockets only send, and have no completion to time.
    pub fn is_socket(self) -> bool {
        !matches!(self, Self::Verbs | Self::Shm)
    }
}

/// What another tool's output says of a run, in words. No flag sets it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description(pub String);

impl Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromStr for Description {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self(text.replace(char::is_control, " ")))
    }
}

recorded_as_text!(Description);

impl QpType {
    /// Whether every message arrives, and its completion says so.
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::Srd | Self::Xrc | Self::Dc)
    }

    /// Whether each request names its destination, so that there is no connection and no path MTU.
    pub fn is_datagram(self) -> bool {
        matches!(self, Self::Ud | Self::Srd)
    }
}

impl Op {
    /// Whether it works on one 8-byte word.
    pub fn is_atomic(self) -> bool {
        matches!(self, Self::FetchAdd | Self::CmpSwap)
    }

    /// Whether its data comes back from the target.
    pub fn fetches(self) -> bool {
        self == Self::Read || self.is_atomic()
    }

    /// Whether it completes at its target too.
    pub fn notifies_target(self) -> bool {
        matches!(self, Self::Send | Self::WriteImm)
    }
}

impl From<bool> for Switch {
    fn from(on: bool) -> Self {
        if on { Self::On } else { Self::Off }
    }
}

/// How an end waits for completions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// `poll`
    Poll,
    /// `event`
    Event,
    /// `spin:20us`
    Spin(Duration),
    /// `adaptive`, or with a budget, `adaptive:20%`
    Adaptive(Option<Percent>),
}

impl Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Poll => f.write_str("poll"),
            Self::Event => f.write_str("event"),
            Self::Spin(time) => write!(f, "spin:{}", units::typed_time(*time)),
            Self::Adaptive(None) => f.write_str("adaptive"),
            Self::Adaptive(Some(budget)) => write!(f, "adaptive:{budget}"),
        }
    }
}

impl FromStr for Wait {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.split_once(':')) {
            ("poll", _) => Ok(Self::Poll),
            ("event", _) => Ok(Self::Event),
            ("adaptive", _) => Ok(Self::Adaptive(None)),
            (_, Some(("adaptive", budget))) => Ok(Self::Adaptive(Some(budget.parse()?))),
            ("spin", _) => Err("spin needs a time, as in spin:20us".into()),
            (_, Some(("spin", time))) => units::parse_time(time).map(Self::Spin),
            _ => Err(unknown(text, &["poll", "event", "spin:20us", "adaptive"])),
        }
    }
}

recorded_as_text!(Wait);

/// A device, and perhaps one of its ports: `mlx5_0` or `mlx5_0:1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceName {
    /// As `ibv_devices` lists it.
    pub name: String,
    /// Counted from 1.
    pub port: Option<u8>,
}

impl Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad =
            || format!("'{text}' is not a device: write mlx5_0, or mlx5_0:1 for its first port");
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => {
                (name, Some(port.parse().ok().filter(|&p| p > 0).ok_or_else(bad)?))
            }
            None => (text, None),
        };
        if name.is_empty() || name.contains(|c: char| c.is_control() || c == '/') {
            return Err(bad());
        }
        Ok(Self { name: name.into(), port })
    }
}

recorded_as_text!(DeviceName);

/// Records a value as a number, which `TryFrom<u64>` checks however it arrives.
macro_rules! recorded_as_number {
    ($(#[$doc:meta])* $name:ident $(<$(const $bound:ident),+>)?, $parse:path, $show:path) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(try_from = "u64")]
        #[schemars(inline)]
        pub struct $name $(<$(const $bound: u32),+>)? (pub(crate) u32);

        impl $(<$(const $bound: u32),+>)? $name $(<$($bound),+>)? {
            /// The number itself.
            pub fn get(self) -> u32 {
                self.0
            }
        }

        impl $(<$(const $bound: u32),+>)? Display for $name $(<$($bound),+>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&$show(self.0.into()))
            }
        }

        impl $(<$(const $bound: u32),+>)? FromStr for $name $(<$($bound),+>)? {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                $parse(text)?.try_into()
            }
        }
    };
}

fn plain(number: u64) -> String {
    number.to_string()
}

recorded_as_number! {
    /// A message's payload in bytes, from 1 to 1 GiB.
    Size, units::parse_bytes, units::typed_bytes
}
recorded_as_number! {
    /// A whole number from `MIN` to `MAX`.
    Count<const MIN, const MAX>, units::parse_count, plain
}
recorded_as_number! {
    /// One of InfiniBand's five path MTUs, in bytes.
    Mtu, units::parse_bytes, plain
}

impl TryFrom<u64> for Size {
    type Error = String;

    fn try_from(bytes: u64) -> Result<Self, String> {
        match bytes {
            1..=0x4000_0000 => Ok(Self(bytes as u32)),
            _ => Err(format!("a size must be from 1 to 1G, not {}", units::typed_bytes(bytes))),
        }
    }
}

impl<const MIN: u32, const MAX: u32> TryFrom<u64> for Count<MIN, MAX> {
    type Error = String;

    fn try_from(number: u64) -> Result<Self, String> {
        match u32::try_from(number) {
            Ok(number) if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(format!("it must be from {MIN} to {MAX}, not {number}")),
        }
    }
}

impl TryFrom<u64> for Mtu {
    type Error = String;

    fn try_from(bytes: u64) -> Result<Self, String> {
        match bytes {
            256 | 512 | 1024 | 2048 | 4096 => Ok(Self(bytes as u32)),
            _ => Err(format!("an RDMA MTU is 256, 512, 1024, 2048 or 4096, not {bytes}")),
        }
    }
}

/// Reads one number, or `first..last`: doubling, with both ends included.
fn doubling<T>(item: &str, number: fn(T) -> u32) -> Result<Vec<T>, String>
where
    T: Copy + FromStr<Err = String> + TryFrom<u64, Error = String>,
{
    let (first, last) = item.split_once("..").unwrap_or((item, item));
    let (first, last) = (u64::from(number(first.parse()?)), u64::from(number(last.parse()?)));
    if first > last {
        return Err(format!("'{item}' runs backwards: put the smaller end first"));
    }
    let steps = std::iter::successors(Some(first), |step| Some((step * 2).max(1)));
    steps.take_while(|&step| step < last).chain([last]).map(T::try_from).collect()
}

impl Value for Size {
    fn expand(item: &str) -> Result<Vec<Self>, String> {
        doubling(item, Self::get)
    }
}

impl<const MIN: u32, const MAX: u32> Value for Count<MIN, MAX> {
    fn expand(item: &str) -> Result<Vec<Self>, String> {
        doubling(item, Self::get)
    }
}

impl Value for Mtu {
    fn expand(item: &str) -> Result<Vec<Self>, String> {
        doubling(item, Self::get)
    }
}

/// `on` or `off`, recorded as a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Flag(pub bool);

impl Value for Flag {}

impl Display for Flag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Switch::from(self.0).fmt(f)
    }
}

impl FromStr for Flag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "on" | "true" => Ok(Self(true)),
            "off" | "false" => Ok(Self(false)),
            _ => Err(unknown(text, &["on", "off"])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_doubles_and_includes_both_ends() {
        let sizes =
            |item| Size::expand(item).map(|all| all.iter().map(|s| s.0).collect::<Vec<_>>());
        assert_eq!(sizes("3..20"), Ok(vec![3, 6, 12, 20]));
        assert_eq!(sizes("1..4M").unwrap().len(), 23);
        assert!(sizes("8..4").unwrap_err().contains("backwards"));
        assert!(sizes("0..4").unwrap_err().contains("from 1 to 1G"));
    }

    #[test]
    fn a_misspelling_gets_the_nearest_choice() {
        assert!("wirte".parse::<Op>().unwrap_err().ends_with("did you mean 'write'?"));
        assert!("evnet".parse::<Wait>().unwrap_err().ends_with("did you mean 'event'?"));
        assert!(!"zzz".parse::<Op>().unwrap_err().contains("did you mean"));
    }

    #[test]
    fn a_record_cannot_smuggle_in_what_the_command_line_refuses() {
        assert!(serde_json::from_str::<Size>("0").is_err());
        assert!(serde_json::from_str::<Count<1, 8>>("9").is_err());
        assert!(serde_json::from_str::<DeviceName>(r#""../x""#).is_err());
        assert_eq!(serde_json::to_string(&Size(4096)).unwrap(), "4096");
    }
}
