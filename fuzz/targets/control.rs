//! Fuzzes [`rdmeter_fuzz::control`].
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rdmeter_fuzz::control(bytes);
});
