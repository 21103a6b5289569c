//! Fuzzes [`rdmeter_fuzz::plan`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rdmeter_fuzz::plan(bytes);
});
