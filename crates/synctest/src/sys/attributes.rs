//! What the program asks of a new thread, and what that means for its lender: pthread_attr_init(3).

use super::kernel::zeroed;
use super::next::next;
use super::objects;
use super::settings::CpuSet;
use libc::pthread_attr_t;

/// Added to each stack for the lender's own frames, the engine's, and the signal frames of traps.
const EXTRA_STACK: usize = 96 << 10;
/// A stack of the program's own that is smaller than this has no room for those, and is not used.
const SMALLEST_OWN_STACK: usize = EXTRA_STACK + (32 << 10);

/// A lender can serve any thread that has the same fit as its first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fit {
    stack_size: usize,
    /// How many objects had been loaded. A thread may use the thread-locals of a later one without
    /// the loader's knowing, and then they could not be found to be reset.
    loads: u64,
}

impl Fit {
    /// Whether a lender with this fit can serve no thread from now on.
    #[inline(always)]
    pub fn is_older_than(self, other: Self) -> bool {
        self.loads < other.loads
    }
}

/// It may point into the program's attributes, so it is not kept beyond the program's call.
pub struct Attributes {
    for_lender: pthread_attr_t,
    is_detached: bool,
    fit: Option<Fit>,
    mask: Option<u64>,
    affinity: Option<CpuSet>,
    has_own_policy: bool,
}

impl Attributes {
    /// For a thread that synctest starts from inside the engine. Its lender serves no other.
    pub fn detached() -> Self {
        // SAFETY: null attributes are the defaults.
        Self { is_detached: true, fit: None, ..unsafe { Self::read(std::ptr::null(), 0) } }
    }

    pub fn blocking_signals(self) -> Self {
        Self { mask: Some(!0), ..self }
    }

    /// For a thread that is detached and has a stack of this size, or the default for zero. It takes
    /// the loader's lock, so it is called outside the engine.
    pub fn detached_with_stack(size: usize) -> Self {
        // SAFETY: the attributes are initialised before they are read, and own no memory.
        unsafe {
            let mut given = defaults();
            libc::pthread_attr_setstacksize(&raw mut given, size);
            Self { is_detached: true, ..Self::of(&raw const given) }
        }
    }

    /// It takes the loader's lock, so it is called outside the engine.
    ///
    /// # Safety
    /// `given` is null, or valid for as long as the result is used.
    pub unsafe fn of(given: *const pthread_attr_t) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::read(given, objects::loads()) }
    }

    unsafe fn read(given: *const pthread_attr_t, loads: u64) -> Self {
        type Bytes = [u8; size_of::<pthread_attr_t>()];
        // SAFETY: `given` is null or valid. Its copy is never destroyed, and `plain` owns no memory.
        unsafe {
            let mut plain = defaults();
            let mut copy = if given.is_null() { plain } else { *given };
            let (mut detached, mut base, mut size) = (0, std::ptr::null_mut(), 0);
            next!(pthread_attr_getdetachstate(&raw const copy, &raw mut detached) -> i32);
            libc::pthread_attr_setdetachstate(&raw mut copy, libc::PTHREAD_CREATE_JOINABLE);
            libc::pthread_attr_getstack(&raw const copy, &raw mut base, &raw mut size);
            let has_own_stack = (base as usize).wrapping_add(size) != 0;
            libc::pthread_attr_getstacksize(&raw const copy, &raw mut size);
            let stack_size = size.saturating_add(EXTRA_STACK + super::lender::ALTERNATE_STACK);
            libc::pthread_attr_setstacksize(&raw mut plain, stack_size);
            if !has_own_stack {
                libc::pthread_attr_setstacksize(&raw mut copy, stack_size);
            }
            let mut attributes = Self {
                for_lender: copy,
                is_detached: detached == libc::PTHREAD_CREATE_DETACHED,
                fit: None,
                mask: None,
                affinity: None,
                has_own_policy: false,
            };
            if *(&raw const copy as *const Bytes) == *(&raw const plain as *const Bytes) {
                // What an ended thread leaves on a spare lender's stack would mislead a sanitizer.
                attributes.fit =
                    if cfg!(sanitizer) { None } else { Some(Fit { stack_size, loads }) };
                return attributes;
            }
            attributes.read_rest();
            if has_own_stack && size < SMALLEST_OWN_STACK {
                attributes.start_from(plain);
            }
            attributes
        }
    }

    #[cold]
    fn read_rest(&mut self) {
        let (given, mut inherits) = (&raw const self.for_lender, 0);
        let (mut signals, mut cpus) = ([0_u64; size_of::<libc::sigset_t>() / 8], CpuSet::default());
        // SAFETY: the attributes are valid, and each result has room. A glibc that is too old for
        // a mask gives the same answer as for none.
        let (has_mask, has_cpus) = unsafe {
            next!(pthread_attr_getinheritsched(given, &raw mut inherits) -> i32);
            (
                next!(pthread_attr_getsigmask_np(given, &raw mut signals) -> i32) == 0,
                libc::pthread_attr_getaffinity_np(
                    given,
                    size_of::<CpuSet>(),
                    (&raw mut cpus).cast(),
                ) == 0,
            )
        };
        self.mask = has_mask.then_some(signals[0]);
        // glibc gives a full set if there is none.
        self.affinity = (has_cpus && cpus != [!0; _]).then_some(cpus);
        self.has_own_policy = inherits == libc::PTHREAD_EXPLICIT_SCHED;
    }

    /// Starts the lender from `plain` instead, since glibc has no way to take a stack back.
    #[cold]
    fn start_from(&mut self, plain: pthread_attr_t) {
        let given = std::mem::replace(&mut self.for_lender, plain);
        if !self.has_own_policy {
            return;
        }
        let (own, mut policy, mut priority) = (&raw mut self.for_lender, 0, 0);
        // SAFETY: both sets of attributes are valid, and a `sched_param` is one `int`.
        unsafe {
            next!(pthread_attr_getschedpolicy(&raw const given, &raw mut policy) -> i32);
            next!(pthread_attr_getschedparam(&raw const given, &raw mut priority) -> i32);
            next!(pthread_attr_setinheritsched(own, libc::PTHREAD_EXPLICIT_SCHED) -> i32);
            next!(pthread_attr_setschedpolicy(own, policy) -> i32);
            next!(pthread_attr_setschedparam(own, &raw const priority) -> i32);
        }
    }

    /// Valid attributes of a joinable thread.
    pub(super) fn for_lender(&self) -> *const pthread_attr_t {
        &raw const self.for_lender
    }

    #[inline(always)]
    pub fn is_detached(&self) -> bool {
        self.is_detached
    }

    /// `None` if the thread needs a lender of its own.
    #[inline(always)]
    pub fn fit(&self) -> Option<Fit> {
        self.fit
    }

    /// The signals that the thread is to block, if not those that its creator does.
    #[inline(always)]
    pub fn mask(&self) -> Option<u64> {
        self.mask
    }

    pub(super) fn affinity(&self) -> Option<&CpuSet> {
        self.affinity.as_ref()
    }

    pub(super) fn has_own_policy(&self) -> bool {
        self.has_own_policy
    }

    /// Whether the thread is to have another affinity or scheduling policy than its creator.
    #[inline(always)]
    pub fn has_own_settings(&self) -> bool {
        self.has_own_policy || matches!(self.affinity, Some(_))
    }
}

fn defaults() -> pthread_attr_t {
    // SAFETY: the structure is plain data that glibc initialises.
    unsafe {
        let mut attributes = zeroed();
        libc::pthread_attr_init(&raw mut attributes);
        attributes
    }
}

/// The stack size that these attributes ask for, or zero if there are none.
///
/// # Safety
/// `given` is null or valid.
pub unsafe fn stack_size(given: *const pthread_attr_t) -> usize {
    let mut size = 0;
    if !given.is_null() {
        // SAFETY: the caller's promise.
        unsafe { libc::pthread_attr_getstacksize(given, &raw mut size) };
    }
    size
}
