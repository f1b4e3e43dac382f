//! The C caller's pointers, as types that are safe to read.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use crate::status::CError;

/// Where a function puts its result.
pub type OutPtr<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// A `const char *`. Only C makes one that is not null.
#[repr(transparent)]
pub struct CText(*const c_char);

impl CText {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn get(&self, name: &str) -> Result<Option<&str>, CError> {
        // SAFETY: the caller gives null, or a string that lasts for the call.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        let text = text.map(CStr::to_str).transpose();
        text.map_err(|_| invalid!("`{name}` is not UTF-8"))
    }
}

pub fn required<T>(pointer: Option<T>, name: &str) -> Result<T, CError> {
    pointer.ok_or_else(|| invalid!("`{name}` is NULL"))
}

/// Sets the result to NULL, which is what it stays if the function fails.
pub fn cleared<'a, T>(
    out: OutPtr<'a, Option<Box<T>>>,
    name: &str,
) -> Result<&'a mut Option<Box<T>>, CError> {
    Ok(required(out, name)?.write(None))
}

/// A later version's field must not be ignored by this one.
pub fn check_reserved(reserved: &[u64]) -> Result<(), CError> {
    match reserved.iter().all(|&word| word == 0) {
        true => Ok(()),
        false => Err(CError::invalid(
            "`reserved` is not zero: the struct was not cleared, or is from a newer header",
        )),
    }
}
