//! Finds the copies of `Waker`'s methods in a program's table of symbols.

use super::{LARGEST, Method, Site};
use elf::endian::NativeEndian;
use elf::{ElfBytes, abi};
use libc::Elf64_Sym;
use std::fs::{self, File, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::slice;
use std::sync::{Mutex, PoisonError};

/// The sites of one program. To find them takes about a millisecond, so a launcher does that once and
/// gives them to each process that it starts.
#[derive(Clone, Debug, Default)]
pub struct Sites {
    /// Tells the program's file from any other, and from itself after a rebuild.
    file: [u64; 4],
    pub(super) list: Vec<Site>,
}

impl Sites {
    /// The sites of the program at `path`, which are `given` if those are for the same file. A program
    /// with no debug info has none, since a report could name no line of it.
    pub fn of(path: &Path, given: Option<&Self>) -> Self {
        static LAST: Mutex<Option<Sites>> = Mutex::new(None);
        let Ok(file) = fs::metadata(path).map(identity) else { return Self::default() };
        let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
        match (given, &*last) {
            (Some(sites), _) | (_, Some(sites)) if sites.file == file => sites.clone(),
            _ => last.insert(Self::read(path).unwrap_or(Self { file, list: Vec::new() })).clone(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    fn read(path: &Path) -> Option<Self> {
        // To open a FIFO would block.
        let program = path.is_file().then(|| File::open(path))?.ok()?;
        let metadata = program.metadata().ok()?;
        let (size, fd) = (metadata.len() as usize, program.as_raw_fd());
        // SAFETY: a new mapping disturbs nothing, and nothing refers to it once `find` has returned.
        let mut list = unsafe {
            let start =
                libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ, libc::MAP_PRIVATE, fd, 0);
            if start == libc::MAP_FAILED {
                return None;
            }
            let list = find(slice::from_raw_parts(start.cast(), size));
            libc::munmap(start, size);
            list?
        };
        list.sort_unstable();
        list.dedup();
        Some(Self { file: identity(metadata), list })
    }

    /// The sites as numbers, for [`Self::from_numbers`] in another process.
    pub fn to_numbers(&self) -> Vec<u64> {
        let pack = |site: &Site| {
            u64::from(site.offset as u32) << 16 | u64::from(site.size) << 8 | site.method as u64
        };
        self.file.into_iter().chain(self.list.iter().map(pack)).collect()
    }

    pub fn from_numbers(numbers: &[u64]) -> Option<Self> {
        use Method::*;
        let (file, packed) = numbers.split_first_chunk()?;
        let mut list = Vec::with_capacity(packed.len());
        for &site in packed {
            let method = *[Wake, WakeByRef, Drop, WillWake, Clone].get(site as u8 as usize)?;
            list.push(Site { method, offset: (site >> 16) as i32, size: (site >> 8) as u8 });
        }
        Some(Self { file: *file, list })
    }
}

fn identity(file: Metadata) -> [u64; 4] {
    [file.dev(), file.ino(), file.mtime() as u64, file.mtime_nsec() as u64]
}

fn find(program: &[u8]) -> Option<Vec<Site>> {
    let elf = ElfBytes::<NativeEndian>::minimal_parse(program).ok()?;
    elf.section_header_by_name(".debug_line").ok()??;
    let table = elf.section_header_by_name(".symtab").ok()??;
    let names = elf.section_headers()?.get(table.sh_link as usize).ok()?;
    let (symbols, names) = (elf.section_data(&table).ok()?.0, elf.section_data(&names).ok()?.0);
    // SAFETY: any bytes make a symbol.
    let ([], mut symbols, []) = (unsafe { symbols.align_to::<Elf64_Sym>() }) else { return None };
    let mut sites = Vec::new();
    // There may be a million symbols, and in a debug build only patterns and indices make no calls.
    while let [symbol, rest @ ..] = symbols {
        symbols = rest;
        let at = symbol.st_name as usize;
        if symbol.st_info & 0xF == abi::STT_FUNC
            && symbol.st_size <= LARGEST as u64
            && at + SHORTEST_NAME < names.len()
            && may_name_method(names, at)
            && let Some(method) = method_named(&names[at..])
        {
            let offset = i32::try_from(symbol.st_value as i64 - elf.ehdr.e_entry as i64).ok()?;
            sites.push(Site { method, offset, size: symbol.st_size as u8 });
        }
    }
    Some(sites)
}

const SHORTEST_NAME: usize = "_ZN4core4task4wake5Waker4wake".len();

/// Rules out nearly every other name by three of its bytes.
#[inline(always)]
fn may_name_method(names: &[u8], at: usize) -> bool {
    match names[at + 1] {
        b'Z' => matches!((names[at + 9], names[at + 16]), (b't', b'k') | (b'$', b't')),
        b'R' => names[at + 2] == b'N' && matches!(names[at + 4], b'M' | b'X'),
        _ => false,
    }
}

/// The method whose mangled name `names` starts with, in either of Rust's two schemes.
fn method_named(names: &[u8]) -> Option<Method> {
    const LEGACY: [(&str, Method); 5] = [
        ("_ZN4core4task4wake5Waker4wake17h", Method::Wake),
        ("_ZN4core4task4wake5Waker11wake_by_ref17h", Method::WakeByRef),
        ("_ZN4core4task4wake5Waker9will_wake17h", Method::WillWake),
        (
            "_ZN62_$LT$core..task..wake..Waker$u20$as$u20$core..clone..Clone$GT$5clone17h",
            Method::Clone,
        ),
        (
            "_ZN65_$LT$core..task..wake..Waker$u20$as$u20$core..ops..drop..Drop$GT$4drop17h",
            Method::Drop,
        ),
    ];
    if names[1] == b'Z' {
        let found = LEGACY.iter().find(|(name, _)| names.starts_with(name.as_bytes()));
        return found.map(|&(_, method)| method);
    }
    // `_RNvMs6_NtNtCsgEmfK2I1SDS_4core4task4wakeNtB5_5Waker4wake`, where the first two `_` after the
    // start end the numbers of the `impl` and of the crate.
    let name = past_underscore(past_underscore(&names[1..])?)?;
    let name = past_underscore(name.strip_prefix(b"4core4task4wakeNtB")?)?;
    let name = name.strip_prefix(b"5Waker")?;
    let of_trait = || name.starts_with(b"Nt").then(|| past_underscore(name)).flatten();
    const V0: [(&str, Method); 5] = [
        ("4wake", Method::Wake),
        ("11wake_by_ref", Method::WakeByRef),
        ("9will_wake", Method::WillWake),
        ("5clone5Clone5clone", Method::Clone),
        ("3ops4drop4Drop4drop", Method::Drop),
    ];
    let name = of_trait().unwrap_or(name);
    V0.iter().find(|(start, _)| name.starts_with(start.as_bytes())).map(|&(_, method)| method)
}

fn past_underscore(mut name: &[u8]) -> Option<&[u8]> {
    while let [first @ 1..=u8::MAX, rest @ ..] = name {
        if *first == b'_' {
            return Some(rest);
        }
        name = rest;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_manglings_are_read() {
        let v0 = |start, end| format!("{start}_NtNtCsgEmfK2I1SDS_4core4task4wakeNtB5_{end}Cs4J_1v");
        let legacy = "_ZN62_$LT$core..task..wake..Waker$u20$as$u20$core..clone..Clone$GT$";
        let cases = [
            (v0("_RNvMs6", "5Waker4wake"), Some(Method::Wake)),
            (v0("_RNvMs6", "5Waker9will_wake"), Some(Method::WillWake)),
            (v0("_RNvXs7", "5WakerNtNtB9_5clone5Clone5clone"), Some(Method::Clone)),
            (v0("_RNvXs8", "5WakerNtNtNtB9_3ops4drop4Drop4drop"), Some(Method::Drop)),
            (v0("_RNvXs7", "5WakerNtNtB9_5clone5Clone10clone_from"), None),
            (v0("_RNvMsa", "10LocalWaker4wake"), None),
            (format!("{legacy}5clone17h181c2bafc3ad2227E"), Some(Method::Clone)),
            (format!("{legacy}10clone_from17h78620ec4fa05ba90E"), None),
            ("_ZN4core4task4wake5Waker4wake17h18e71bb6bc5fe4e9E".into(), Some(Method::Wake)),
            ("_ZN4core4task4wake5Waker4noop17hbd449d0abda6a8a3E".into(), None),
        ];
        for (name, method) in cases {
            let names = name.as_bytes();
            let found = may_name_method(names, 0).then(|| method_named(names)).flatten();
            assert_eq!(found, method, "{name}");
        }
    }
}
