//! Finds the shared library that a bubble's children preload.
//!
//! A child does not link a test's dev-dependencies. But cargo builds this crate as a shared library too,
//! and leaves that among the test's other dependencies.

use crate::sys::objects::Objects;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Tells the library that was built with this copy from those of other versions, features and flags.
static BUILD: &str = concat!("synctest, built in ", env!("OUT_DIR"), "\0");

pub fn path() -> Option<&'static CStr> {
    static PATH: OnceLock<Option<CString>> = OnceLock::new();
    let find = || CString::new(loaded().or_else(built)?.into_os_string().into_vec()).ok();
    PATH.get_or_init(find).as_deref()
}

/// The library that this code is in, unless it is in the program itself.
fn loaded() -> Option<PathBuf> {
    let own = path as *const () as usize;
    if Objects::get().program_code().as_ptr_range().contains(&(own as *const u8)) {
        return None;
    }
    // SAFETY: the structure is plain data, and the loader keeps the name while the library is loaded.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(own as *const _, &raw mut info) != 0)
            .then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(std::ffi::OsStr::from_bytes(name.to_bytes()).into())
}

/// A test is in that folder, and a program is above it. For the rest, cargo sets the library path.
fn built() -> Option<PathBuf> {
    let here = std::env::current_exe().ok()?.parent()?.to_owned();
    let search_path = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = [here.join("deps"), here].into_iter().chain(std::env::split_paths(&search_path));
    folders.into_iter().find_map(|folder| in_folder(&folder))
}

/// cargo puts a hash in the name only for a package from a registry or from git.
fn in_folder(folder: &Path) -> Option<PathBuf> {
    let plain = folder.join("libsynctest.so");
    if has_this_build(&plain) {
        return Some(plain);
    }
    let names = std::fs::read_dir(folder).ok()?.flatten().map(|entry| entry.file_name());
    let is_library = |name: &[u8]| name.starts_with(b"libsynctest-") && name.ends_with(b".so");
    let mut paths = names.filter(|name| is_library(name.as_bytes())).map(|name| folder.join(name));
    paths.find(|path| has_this_build(path))
}

fn has_this_build(path: &Path) -> bool {
    let constants = || {
        let file = std::fs::File::open(path).ok()?;
        let mut elf = elf::ElfStream::<elf::endian::AnyEndian, _>::open_stream(file).ok()?;
        let header = *elf.section_header_by_name(".rodata").ok()??;
        let (bytes, _) = elf.section_data(&header).ok()?;
        // SAFETY: both are as long as stated.
        let found = unsafe {
            libc::memmem(bytes.as_ptr().cast(), bytes.len(), BUILD.as_ptr().cast(), BUILD.len())
        };
        Some(!found.is_null())
    };
    constants() == Some(true)
}
