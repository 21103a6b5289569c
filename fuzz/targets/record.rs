//! Fuzzes [`rdmeter_fuzz::record`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rdmeter_fuzz::record(bytes);
});
