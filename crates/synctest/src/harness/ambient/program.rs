//! Finds a program as exec would, and tells whether the dynamic linker will preload into it.

use elf::endian::AnyEndian;
use elf::file::Class;
use elf::{ElfStream, abi};
use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Linux follows this many `#!` lines, and reads this much of each (execve(2)).
const INTERPRETER_DEPTH: usize = 5;
const INTERPRETER_LINE: u64 = 256;

const MACHINE: u16 = if cfg!(target_arch = "x86_64") { abi::EM_X86_64 } else { abi::EM_AARCH64 };

/// The file that `execvp` would run for `name`.
pub fn find(name: &OsStr) -> Option<PathBuf> {
    if name.as_bytes().contains(&b'/') {
        return is_executable(name.as_ref()).then(|| name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| is_executable(path))
}

/// Whether exec would accept the file's type and permissions.
pub fn is_executable(path: &Path) -> bool {
    let Ok(name) = CString::new(path.as_os_str().as_bytes()) else { return false };
    // SAFETY: `name` is a C string that outlives the call.
    path.is_file() && unsafe { libc::eaccess(name.as_ptr(), libc::X_OK) } == 0
}

/// Why the program at `path` cannot run on virtual time. A file that cannot be read has no known
/// reason; the command notices if it never reports.
pub fn refusal(path: &Path) -> Option<String> {
    let mut binary = path.to_owned();
    for _ in 0..INTERPRETER_DEPTH {
        let Some(next) = interpreter(&binary) else { break };
        binary = next;
    }
    let obstacle = privilege(&binary).or_else(|| linkage(&binary))?;
    let subject = if binary == path { "it".into() } else { format!("its interpreter {binary:?}") };
    Some(format!("cannot run {path:?} on virtual time: {subject} {obstacle}"))
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut head = Vec::new();
    File::open(script).ok()?.take(INTERPRETER_LINE).read_to_end(&mut head).ok()?;
    let line = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let name = line.trim_ascii().split(u8::is_ascii_whitespace).next()?;
    Some(PathBuf::from(OsStr::from_bytes(name))).filter(|path| is_executable(path))
}

/// The cases of secure-execution mode in ld.so(8).
fn privilege(binary: &Path) -> Option<&'static str> {
    const SETGID: u32 = libc::S_ISGID | libc::S_IXGRP;
    let mode = binary.metadata().ok()?.mode();
    if mode & libc::S_ISUID != 0 {
        return Some("is setuid, so the dynamic linker may preload nothing into it");
    }
    if mode & SETGID == SETGID {
        return Some("is setgid, so the dynamic linker may preload nothing into it");
    }
    let (file, name) = (File::open(binary).ok()?, c"security.capability");
    // SAFETY: `getuid` takes nothing, and with a size of zero `fgetxattr` writes nothing.
    let gains_capabilities = unsafe {
        libc::getuid() != 0
            && libc::fgetxattr(file.as_raw_fd(), name.as_ptr(), std::ptr::null_mut(), 0) > 0
    };
    gains_capabilities.then_some("has file capabilities, so the dynamic linker preloads nothing")
}

fn linkage(binary: &Path) -> Option<&'static str> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(binary).ok()?).ok()?;
    if elf.ehdr.class != Class::ELF64 || elf.ehdr.e_machine != MACHINE {
        return Some("is built for another kind of processor than synctest was");
    }
    let mut has_section = |name| matches!(elf.section_header_by_name(name), Ok(Some(_)));
    if has_section(".go.buildinfo") || has_section(".note.go.buildid") {
        return Some("is a Go program, whose runtime bypasses libc (Go has testing/synctest)");
    }
    if let Some(obstacle) = sanitizer(&mut elf) {
        return Some(obstacle);
    }
    let Some(&linker) = elf.segments().iter().find(|header| header.p_type == abi::PT_INTERP) else {
        return Some("is statically linked, so no library can be preloaded into it");
    };
    let linker = String::from_utf8_lossy(elf.segment_data(&linker).ok()?);
    linker.contains("ld-musl").then_some("is linked with musl, and synctest needs glibc")
}

/// Each of these replaces libc's functions too, and must be the first to do so.
fn sanitizer(elf: &mut ElfStream<AnyEndian, File>) -> Option<&'static str> {
    let header = *elf.section_header_by_name(".dynstr").ok()??;
    let mut names = elf.section_data(&header).ok()?.0.split(|&byte| byte == 0);
    names.find_map(|name| match name.split(|&byte| byte == b'.').next()? {
        b"libasan" | b"__asan_init" => {
            Some("is built with AddressSanitizer, which replaces libc too")
        }
        b"libtsan" | b"__tsan_init" => {
            Some("is built with ThreadSanitizer, which replaces libc too")
        }
        b"liblsan" | b"__lsan_init" => Some("is built with LeakSanitizer, which replaces libc too"),
        // Rust's programs show no other name of the runtime.
        b"__lsan_is_turned_off" => {
            Some("is built with AddressSanitizer or LeakSanitizer, which replace libc too")
        }
        b"__msan_init" => Some("is built with MemorySanitizer, which replaces libc too"),
        _ => None,
    })
}
