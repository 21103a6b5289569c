//! Declares C structs and constants, with a list of claims that a test has the C compiler check.

/// A struct for which any bytes are a value, and which has no hidden padding.
///
/// # Safety
/// Both must be true of the type.
pub unsafe trait Plain: Copy {
    fn zeroed() -> Self {
        // SAFETY: any bytes are a value.
        unsafe { std::mem::zeroed() }
    }

    /// Fields beyond the end of `bytes` are zero, as the kernel reads an older program's command.
    fn from_bytes(bytes: &[u8]) -> Self {
        let (mut value, len) = (Self::zeroed(), bytes.len().min(size_of::<Self>()));
        // SAFETY: both sides have `len` bytes, and any bytes are a value.
        unsafe { bytes.as_ptr().copy_to((&raw mut value).cast(), len) };
        value
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: there is no padding, so every byte is initialised.
        unsafe { std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), size_of::<Self>()) }
    }
}

// SAFETY: an integer.
unsafe impl Plain for u16 {}
// SAFETY: an integer.
unsafe impl Plain for u32 {}
// SAFETY: an integer.
unsafe impl Plain for u64 {}

/// A struct may stop short of the C one. A field whose name starts with `_` only fills a gap.
macro_rules! layouts {
    (
        constants { $($constant:ident: $kind:ty = $value:expr $(=> $in_c:literal)?;)* }
        $($name:ident = $c_name:literal { $($field:ident: $type:ty),* $(,)? })*
    ) => {
        $(pub const $constant: $kind = $value;)*
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type),* }

            // SAFETY: the fields are integers, and the next line shows that they leave no gap.
            unsafe impl $crate::layout::Plain for $name {}
            const _: () = assert!(size_of::<$name>() == 0 $(+ size_of::<$type>())*);
        )*

        /// C expressions, each with the value that it must have.
        #[cfg(test)]
        #[allow(dead_code)]
        pub fn claims() -> Vec<(String, u64)> {
            let mut claims = Vec::new();
            $(
                let names = [$($in_c,)? stringify!($constant)];
                claims.push((names[0].to_string(), $constant as u64));
            )*
            $($(
                let field = stringify!($field);
                if !field.starts_with('_') {
                    let offset = std::mem::offset_of!($name, $field);
                    claims.push((format!("offsetof(struct {}, {field})", $c_name), offset as u64));
                }
            )*)*
            claims
        }
    };
}
