//! Fuzzes [`rdmeter_fuzz::import`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rdmeter_fuzz::import(bytes);
});
