//! The CPython interpreter of this process, if it has one.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

type Object = *mut c_void;

/// `Py_file_input`: the source is a module.
const FILE_INPUT: i32 = 257;

/// Calls the interpreter's function of that name, or returns `None` if there is none.
macro_rules! call {
    ($name:literal($($argument:expr => $kind:ty),*) -> $result:ty) => {{
        let address = NonNull::new(libc::dlsym(libc::RTLD_DEFAULT, $name.as_ptr()))?;
        let function: unsafe extern "C-unwind" fn($($kind),*) -> $result = std::mem::transmute(address);
        function($($argument),*)
    }};
}

pub fn is_running() -> bool {
    // SAFETY: that is the function's type, and it may be called at any time.
    let ask = || Some(unsafe { call!(c"Py_IsInitialized"() -> i32) });
    ask().is_some_and(|answer| answer != 0)
}

/// Whether the calling thread has the interpreter's lock, or may have.
pub fn has_lock() -> bool {
    // SAFETY: that is the function's type, and it may be called at any time.
    let ask = || Some(unsafe { call!(c"PyGILState_Check"() -> i32) });
    ask() != Some(0)
}

/// Runs `source` as a module, and gives the bytes in its variable `result`. It waits for the
/// interpreter's lock. The module is never freed.
pub fn run(source: &CStr, result: &CStr) -> Option<Vec<u8>> {
    if !is_running() {
        return None;
    }
    // SAFETY: those are the functions' types, and the interpreter has been initialised.
    unsafe {
        let state = call!(c"PyGILState_Ensure"() -> i32);
        // A collection would run the program's finalisers. Python 3.9 has no such switch.
        let was_collecting = (|| Some(call!(c"PyGC_Disable"() -> i32)))() == Some(1);
        let bytes = evaluate(source, result);
        if was_collecting {
            call!(c"PyGC_Enable"() -> i32);
        }
        call!(c"PyErr_Clear"() -> ());
        call!(c"PyGILState_Release"(state => i32) -> ());
        bytes
    }
}

/// # Safety
/// The calling thread has the interpreter's lock.
unsafe fn evaluate(source: &CStr, result: &CStr) -> Option<Vec<u8>> {
    type Text = *const c_char;
    let made = |object: Object| (!object.is_null()).then_some(object);
    let (source, result, file) = (source.as_ptr(), result.as_ptr(), c"<synctest>".as_ptr());
    let (mut start, mut length): (*const u8, isize) = (std::ptr::null(), 0);
    // SAFETY: the caller's promise. Those are the functions' types, and no object is null.
    unsafe {
        let code =
            call!(c"Py_CompileString"(source => Text, file => Text, FILE_INPUT => i32) -> Object);
        let (code, names) = (made(code)?, made(call!(c"PyDict_New"() -> Object))?);
        let (key, builtins) = (c"__builtins__".as_ptr(), call!(c"PyEval_GetBuiltins"() -> Object));
        call!(c"PyDict_SetItemString"(names => Object, key => Text, builtins => Object) -> i32);
        made(
            call!(c"PyEval_EvalCode"(code => Object, names => Object, names => Object) -> Object),
        )?;
        let bytes =
            made(call!(c"PyDict_GetItemString"(names => Object, result => Text) -> Object))?;
        let failure = call!(c"PyBytes_AsStringAndSize"(
            bytes => Object, &raw mut start => *mut *const u8, &raw mut length => *mut isize
        ) -> i32);
        (failure == 0).then(|| std::slice::from_raw_parts(start, length as usize).to_vec())
    }
}
