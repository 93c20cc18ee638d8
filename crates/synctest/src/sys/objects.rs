//! Where the program and its libraries lie in memory.

use super::tls::{self, Slots};
use crate::heap::{self, List};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Calls `visit` for the program and each loaded library.
fn for_each(mut visit: &mut dyn FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr])) {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info, &[libc::Elf64_Phdr]);
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut libc::c_void,
    ) -> i32 {
        // SAFETY: the loader passes a valid record, and `visit` is the argument given below.
        unsafe {
            let headers = std::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            (*visit.cast::<Visit<'_>>())(&*info, headers);
        }
        0
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// How many objects the loader has ever loaded.
pub fn loads() -> u64 {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        loads: *mut libc::c_void,
    ) -> i32 {
        // SAFETY: the loader passes a valid record, and `loads` is the argument given below.
        unsafe { *(loads as *mut u64) = (*info).dlpi_adds };
        1
    }
    let mut loads = 0_u64;
    // SAFETY: `loads` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(first), &raw mut loads as *mut libc::c_void) };
    loads
}

fn start(info: &libc::dl_phdr_info, header: &libc::Elf64_Phdr) -> usize {
    info.dlpi_addr.wrapping_add(header.p_vaddr) as usize
}

fn segments(
    info: &libc::dl_phdr_info,
    headers: &[libc::Elf64_Phdr],
    flag: u32,
) -> List<Range<usize>> {
    let loaded = headers.iter().filter(|h| h.p_type == libc::PT_LOAD && h.p_flags & flag != 0);

    loaded
        .map(|header| start(info, header)..start(info, header) + header.p_memsz as usize)
        .collect()
}

/// Calls `visit` with each readable segment of machine code, while it cannot be unloaded, and with
/// the count of objects that have been.
#[cfg(target_arch = "aarch64")]
pub fn for_each_code(mut visit: impl FnMut(&[u8], u64)) {
    for_each(&mut |info, headers| {
        let readable = segments(info, headers, libc::PF_R);
        for code in segments(info, headers, libc::PF_X).iter().filter(|c| readable.contains(c)) {
            // SAFETY: the segment is readable, and the loader's lock keeps it mapped.
            visit(
                unsafe { std::slice::from_raw_parts(code.start as *const u8, code.len()) },
                info.dlpi_subs,
            );
        }
    });
}

/// One object, while the loader's lock keeps it loaded.
pub struct Loaded<'a> {
    /// What its addresses differ by from those in its file.
    pub bias: usize,
    pub headers: &'a [libc::Elf64_Phdr],
    name: &'a CStr,
}

impl Loaded<'_> {
    /// Empty for the program.
    pub fn name(&self) -> &CStr {
        self.name
    }

    pub fn is_program(&self) -> bool {
        self.name.is_empty()
    }

    pub fn path(&self) -> &CStr {
        if self.is_program() { c"/proc/self/exe" } else { self.name }
    }

    pub fn range(&self, header: &libc::Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// Its first segment of this type.
    pub fn segment(&self, kind: u32) -> Option<Range<usize>> {
        self.headers.iter().find(|header| header.p_type == kind).map(|header| self.range(header))
    }

    /// Its lowest address.
    pub fn start(&self) -> usize {
        self.segment(libc::PT_LOAD).unwrap_or_default().start
    }

    /// Its largest segment of machine code.
    pub fn code_header(&self) -> Option<&libc::Elf64_Phdr> {
        let is_code =
            |h: &&libc::Elf64_Phdr| h.p_type == libc::PT_LOAD && h.p_flags & libc::PF_X != 0;
        self.headers.iter().filter(is_code).max_by_key(|header| header.p_memsz)
    }
}

/// Calls `visit` for the program and each loaded library.
pub fn for_each_loaded(mut visit: impl FnMut(&Loaded<'_>)) {
    for_each(&mut |info, headers| {
        // SAFETY: the loader gives each object a name.
        let name = unsafe { CStr::from_ptr(info.dlpi_name) };
        visit(&Loaded { bias: info.dlpi_addr as usize, headers, name });
    });
}

/// The address of the first of the loader's two mutexes, or zero.
static LOADER_LOCKS: AtomicU64 = AtomicU64::new(0);

/// The `int`s of a `pthread_mutex_t` that has been locked once: `bits/struct_mutex.h`.
#[repr(C)]
struct HeldMutex {
    lock: i32,
    count: i32,
    owner: i32,
    users: i32,
    kind: i32,
}

/// Finds the mutexes for [`loader_owners`]. Their place differs between releases of glibc, but the one
/// that `dl_iterate_phdr` holds is right after the one that `dlopen` holds.
pub fn find_loader_locks() {
    const SIZE: usize = size_of::<libc::pthread_mutex_t>();
    // The kernel's id may be the carrier's, so a mutex is asked what glibc calls this thread.
    let mut own = libc::PTHREAD_MUTEX_INITIALIZER;
    // SAFETY: the mutex is this function's own, and starts with these fields.
    let thread = unsafe {
        super::next::next!(pthread_mutex_trylock(&raw mut own) -> i32);
        (*(&raw const own).cast::<HeldMutex>()).owner
    };
    let loader_code = Objects::get().loader_code.start;
    for_each(&mut |info, headers| {
        if !segments(info, headers, libc::PF_X).iter().any(|code| code.start == loader_code) {
            return;
        }
        let data = segments(info, headers, libc::PF_W).pop().unwrap_or_default();
        // SAFETY: each address is aligned, and has a whole mutex's room in the loader's data.
        let at = |address: usize| unsafe { (address as *const HeldMutex).read_volatile() };
        let is_pair = |&first: &usize| {
            let (kinds, second) =
                ([first, first + SIZE].map(|lock| at(lock).kind), at(first + SIZE));
            second.owner == thread
                && second.lock != 0
                && kinds == [libc::PTHREAD_MUTEX_RECURSIVE; 2]
        };
        let places = data.start.next_multiple_of(8)..data.end.saturating_sub(2 * SIZE);
        LOADER_LOCKS.store(places.step_by(8).find(is_pair).unwrap_or(0) as u64, SeqCst);
    });
}

/// The ids of the threads that are in `dlopen` or its kin and in `dl_iterate_phdr`, or zeros.
#[inline(always)]
pub fn loader_owners() -> [i32; 2] {
    let first = super::atomics::load(&LOADER_LOCKS) as usize;
    if first == 0 {
        return [0, 0];
    }
    let second = first + const { size_of::<libc::pthread_mutex_t>() };
    // SAFETY: both mutexes live for ever, and an aligned `int` is read whole.
    unsafe { [(*(first as *const HeldMutex)).owner, (*(second as *const HeldMutex)).owner] }
}

/// Whether [`loader_owners`] has any. In a debug build, to copy its pair takes longer than this.
#[inline(always)]
pub fn has_loader_owner() -> bool {
    let first = super::atomics::load(&LOADER_LOCKS) as usize;
    let second = first + const { size_of::<libc::pthread_mutex_t>() };
    // SAFETY: as above.
    first != 0
        && unsafe { (*(first as *const HeldMutex)).owner | (*(second as *const HeldMutex)).owner }
            != 0
}

/// The objects that were loaded when the first bubble started.
pub struct Objects {
    program_code: Range<usize>,
    libc_code: Range<usize>,
    /// libpthread's before glibc 2.34, and libc's from then on.
    pthread_code: Range<usize>,
    pub vdso_code: Range<usize>,
    loader_code: Range<usize>,
    all_code: &'static [Range<usize>],
    static_data: &'static [Range<usize>],
}

impl Objects {
    pub fn get() -> &'static Self {
        static OBJECTS: OnceLock<Objects> = OnceLock::new();
        OBJECTS.get_or_init(Self::survey)
    }

    fn survey() -> Self {
        // SAFETY: neither call has preconditions. The version is a string constant inside libc.
        let (in_libc, loader, vdso) = unsafe {
            let base = |kind| libc::getauxval(kind) as usize;
            (
                libc::gnu_get_libc_version() as usize,
                base(libc::AT_BASE),
                base(libc::AT_SYSINFO_EHDR),
            )
        };
        // Other libraries replace the well-known pthread functions, so this asks for an obscure one.
        // SAFETY: the name ends in NUL.
        let in_pthread =
            unsafe { libc::dlsym(libc::RTLD_NEXT, c"__pthread_register_cancel".as_ptr()) } as usize;
        let (mut program, mut pthread_code) = (None, 0..0);
        let (mut libc_code, mut loader_code, mut vdso_code) = (0..0, 0..0, 0..0);
        let (all_code, static_data) = (heap::leak(List::new()), heap::leak(List::new()));
        for_each(&mut |info, headers| {
            let whole = segments(info, headers, !0);
            let code = segments(info, headers, libc::PF_X).pop().unwrap_or_default();
            all_code.push(code.clone());
            // The loader lists the program first.
            program.get_or_insert_with(|| code.clone());
            for (address, range) in [
                (in_libc, &mut libc_code),
                (in_pthread, &mut pthread_code),
                (loader, &mut loader_code),
                (vdso, &mut vdso_code),
            ] {
                if whole.iter().any(|segment| segment.contains(&address)) {
                    *range = code.clone();
                }
            }
            segments(info, headers, libc::PF_W)
                .iter()
                .for_each(|data| static_data.push(data.clone()));
        });
        let program_code = program.unwrap_or_default();
        Self {
            program_code,
            libc_code,
            pthread_code,
            vdso_code,
            loader_code,
            all_code,
            static_data,
        }
    }

    /// Whether this is in the code of one of the objects, and so was not made at run time.
    pub fn is_code(&self, address: usize) -> bool {
        self.all_code.iter().any(|code| code.contains(&address))
    }

    /// The machine code of the program itself.
    pub fn program_code(&self) -> &[u8] {
        let code = &self.program_code;
        // SAFETY: the program's code stays mapped and readable, and is not patched while it is read.
        unsafe { std::slice::from_raw_parts(code.start.max(1) as *const u8, code.len()) }
    }

    /// One range that covers all of glibc's code, and any library that lies between its parts.
    pub fn glibc_span(&self) -> Range<usize> {
        let (libc, pthread) = (&self.libc_code, &self.pthread_code);
        libc.start.min(pthread.start)..libc.end.max(pthread.end)
    }

    /// Whether code at `pc` may hold a lock that the engine itself needs.
    pub fn is_system_code(&self, pc: usize) -> bool {
        [&self.libc_code, &self.pthread_code, &self.loader_code, &self.vdso_code]
            .iter()
            .any(|code| code.contains(&pc))
    }

    pub fn is_static(&self, address: usize) -> bool {
        self.static_data.iter().any(|data| data.start <= address && address < data.end)
    }
}

/// Gives the calling thread's thread-locals their first values again. synctest's own are left, and
/// libc's, which hold the thread's allocation cache and pointers that were set when it started.
///
/// # Safety
/// Nothing refers to their present values.
pub unsafe fn reset_thread_locals() {
    let libc_code = Objects::get().libc_code.start;
    let slots: *const Slots = tls::slots();
    for_each(&mut |info, headers| {
        let block = info.dlpi_tls_data.cast::<u8>();
        if block.is_null() {
            return;
        }

        if headers
            .iter()
            .any(|header| header.p_type == libc::PT_LOAD && start(info, header) == libc_code)
        {
            return;
        }
        if let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_TLS) {
            let (image, size) = (header.p_filesz as usize, header.p_memsz as usize);
            // SAFETY: the block has `size` bytes, and starts as the image followed by zeros. The
            // thread's code has ended, so nothing refers to the old values.
            unsafe {
                block.copy_from_nonoverlapping(start(info, header) as *const u8, image);
                let kept = (slots as usize).wrapping_sub(block as usize).min(size);
                block.add(image).write_bytes(0, kept - image);
                let rest = (kept + size_of::<Slots>()).min(size);
                block.add(rest).write_bytes(0, size - rest);
            }
        }
    });
}
