//! Copies a librdkafka message out as a [`Record`], byte for byte.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use bytes::Bytes;
use rdkafka::bindings as rd;

use super::native::{Code, NO_ERROR};
use crate::model::{Headers, Record};

/// # Safety
/// `message` was fetched, has no error, and is still alive.
pub(super) unsafe fn record(message: &rd::rd_kafka_message_t) -> Record {
    // SAFETY: the message owns its key and payload, and gives their lengths.
    unsafe {
        Record {
            offset: message.offset,
            timestamp: rd::rd_kafka_message_timestamp(message, ptr::null_mut()),
            key: field(message.key, message.key_len).map(Bytes::copy_from_slice),
            value: field(message.payload, message.len).map(Bytes::copy_from_slice),
            headers: headers(message),
        }
    }
}

unsafe fn headers(message: &rd::rd_kafka_message_t) -> Headers {
    let mut list = ptr::null_mut();
    // SAFETY: the list belongs to the message.
    match unsafe { rd::rd_kafka_message_headers(message, &mut list) } {
        NO_ERROR => {}
        Code::RD_KAFKA_RESP_ERR__NOENT => return Headers::default(),
        _ => return Headers::UNREADABLE,
    }
    let mut headers = Headers::with_capacity(256);
    let (mut name, mut value, mut length) = (ptr::null(), ptr::null(), 0);
    for index in 0.. {
        // SAFETY: on success the three outputs describe a header that the list owns.
        unsafe {
            if rd::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut length) != NO_ERROR {
                break;
            }
            headers.push(whole_name(name, value, length), field(value, length));
        }
    }
    headers
}

/// The C interface cuts a name at its first NUL, but the true length is stored just before the name.
unsafe fn whole_name<'a>(name: *const c_char, value: *const c_void, value_length: usize) -> &'a [u8] {
    /// The fields of `rd_kafka_header_t` that precede its name.
    #[repr(C)]
    struct Before {
        value_length: usize,
        name_length: usize,
        value: *const c_void,
    }

    // SAFETY: librdkafka is built into this binary, and its name is the tail of that allocation.
    // Should the layout change, the two known fields no longer match, and the test of NUL in names fails.
    unsafe {
        let before = name.cast::<Before>().sub(1).read_unaligned();
        if (before.value, before.value_length) == (value, value_length) {
            std::slice::from_raw_parts(name.cast(), before.name_length)
        } else {
            CStr::from_ptr(name).to_bytes()
        }
    }
}

pub(super) unsafe fn field<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: callers pass a field and its length, and copy the bytes before its owner goes.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), length) })
}
