//! What a symbol's name says about its part in a program's synchronisation.

use std::ffi::CStr;

/// What a function is to the patcher.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It is one atomic operation, on the address in this argument. Its callers are patched.
    Atomic { is_load: bool, argument: u8 },
    /// It is the way into the program's own allocator. What that does depends on the state of the
    /// heap, which no seed fixes, so nothing under it is a point.
    Allocator,
    /// It is the allocator that Rust uses if the program has none.
    DefaultAllocator,
    /// Its operations are [minor](crate::model::Point::MINOR).
    Minor,
    /// It is synctest's, or bookkeeping of std's that no program can observe.
    Unpatched,
}

const OPERATIONS: [&[u8]; 6] = [b"4load", b"5store", b"4swap", b"compare_", b"fetch_", b"atomic_"];
/// Helpers of aarch64's compilers, and the argument that has the address.
const HELPERS: [(&[u8], u8); 3] = [(b"cas16", 4), (b"cas", 2), (b"", 1)];
const ALLOCATOR: [&[u8]; 4] =
    [b"12___rust_alloc", b"14___rust_dealloc", b"14___rust_realloc", b"19___rust_alloc_zeroed"];
const UNOBSERVABLE: [&[u8]; 2] = [b"9panicking11panic_count", b"4sync6poison4Flag"];
const MINOR: [&[u8]; 5] =
    [b"6thread", b"2io", b"3sys3pal", b"3sys4sync14thread_parking", b"3sys12thread_local"];
/// The parts of synctest into which a compiler may inline the body of a bubble.
const AROUND_BODIES: [&[u8]; 4] =
    [b"3api", b"7harness", b"6engine4life6bubble", b"6engine4life6nested"];

/// `name` runs on past its NUL, to the end of the table.
pub fn role_of_function(name: &[u8]) -> Option<Role> {
    if let [b'_', b'_', b'a', b'a', b'r', b'c', b'h', b'6', b'4', b'_', rest @ ..] = name {
        let is_atomic = [&b"cas"[..], b"swp", b"ld"].iter().any(|start| rest.starts_with(start));
        let &(_, argument) =
            HELPERS.iter().find(|(start, _)| is_atomic && rest.starts_with(start))?;
        return Some(Role::Atomic { is_load: false, argument });
    }
    let is_among =
        |path: &[u8], starts: &[&[u8]]| starts.iter().any(|start| path.starts_with(start));
    match rust_path(name) {
        [b'4', b'c', b'o', b'r', b'e', b'4', b's', b'y', rest @ ..] => {
            let rest = rest.strip_prefix(b"nc6atomic")?;
            let has = |part: &[u8]| has(rest, part);
            // `fetch_update` and its kin are loops over other operations.
            let is_operation = OPERATIONS.into_iter().any(has) && !has(b"update");
            is_operation.then(|| Role::Atomic { is_load: has(b"load"), argument: 0 })
        }
        [b'8', b's', b'y', b'n', b'c', b't', b'e', b's', b't', rest @ ..] => {
            (!is_among(rest, &AROUND_BODIES)).then_some(Role::Unpatched)
        }
        [b'3', b's', b't', b'd', rest @ ..] if is_among(rest, &UNOBSERVABLE) => {
            Some(Role::Unpatched)
        }
        [b'3', b's', b't', b'd', rest @ ..] => is_among(rest, &MINOR).then_some(Role::Minor),
        // Only the newer mangling, which std is compiled with, gives this name to every `drop_in_place`.
        [b'4', b'c', b'o', b'r', b'e', b'3', b'p', b't', b'r', b'1', b'3', b'd', ..] => {
            Some(Role::Minor)
        }
        // `Clone` and `Drop` of `Arc` and `Weak`, in each mangling.
        [b'5', b'a', b'l', b'l', b'o', b'c', b'4', b's', b'y', rest @ ..]
        | [
            _,
            _,
            b'_',
            b'$',
            b'L',
            b'T',
            b'$',
            b'a',
            b'l',
            b'l',
            b'o',
            b'c',
            b'.',
            b'.',
            b's',
            b'y',
            rest @ ..,
        ] => (has(rest, b"5clone") || has(rest, b"4drop")).then_some(Role::Minor),
        [b'7', b'_', b'_', b'_', b'r', b'u', b's', b't', b'c', rest @ ..] => match rest {
            _ if rest.starts_with(b"11___rdl_alloc") => Some(Role::DefaultAllocator),
            _ => is_among(rest, &ALLOCATOR).then_some(Role::Allocator),
        },
        _ => None,
    }
}

/// The name of the crate that a Rust function is in, or that its type is from. Empty for any other.
pub fn crate_of(name: &[u8]) -> &[u8] {
    let path = rust_path(name);
    let digits = path.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let length = str::from_utf8(&path[..digits]).ok().and_then(|text| text.parse().ok());
    let first = path[digits..].get(..length.unwrap_or(0)).unwrap_or_default();
    let first = first.strip_prefix(b"_$LT$").unwrap_or(first);
    first.split(|&byte| byte == b'.').next().unwrap_or_default()
}

/// Whether `part` comes in `name` before its NUL.
fn has(name: &[u8], part: &[u8]) -> bool {
    let length = CStr::from_bytes_until_nul(name).map_or(0, CStr::count_bytes);
    // SAFETY: both are as long as stated. libc's search is fast in a debug build too.
    !unsafe { libc::memmem(name.as_ptr().cast(), length, part.as_ptr().cast(), part.len()) }
        .is_null()
}

/// Whether this is a static of std's or of synctest's. Other tests use those too, and so may have
/// initialised or locked them.
pub fn is_runtime_static(name: &[u8]) -> bool {
    matches!(
        rust_path(name),
        [b'3', b's', b't', b'd', ..] | [b'8', b's', b'y', b'n', b'c', b't', b'e', b's', b't', ..]
    )
}

/// A Rust symbol from the name of its crate on, in either mangling. Empty for any other.
#[inline(always)]
fn rust_path(name: &[u8]) -> &[u8] {
    match name {
        [b'_', b'Z', b'N', path @ ..] => path,
        [b'_', b'R', rest @ ..] => {
            // The crate comes after `Cs`, a number in base 62 and an underscore.
            let (mut rest, mut is_in_crate) = (rest, false);
            loop {
                match rest {
                    [b'_', path @ ..] if is_in_crate => return path,
                    [b'C', b's', more @ ..] => (rest, is_in_crate) = (more, true),
                    [1..=255, more @ ..] => rest = more,
                    _ => return &[],
                }
            }
        }
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_in_the_crate_of_its_type() {
        for (name, expected) in [
            ("_ZN5tokio4sync6notify6Notify8notified17h8598dd66b1149f3dE", "tokio"),
            ("_ZN44_$LT$app..Log$u20$as$u20$core..ops..Drop$GT$4drop17hE", "app"),
            ("_RNvNtCsgEmf_3std6thread4park", "std"),
            ("main", ""),
        ] {
            assert_eq!(crate_of(name.as_bytes()), expected.as_bytes());
        }
    }

    #[test]
    fn both_manglings_are_understood() {
        let atomic = |is_load, argument| Some(Role::Atomic { is_load, argument });
        for (name, role) in [
            ("_ZN4core4sync6atomic10AtomicBool4load17h8598dd66b1149f3dE", atomic(true, 0)),
            ("_RNvMs2_NtNtCsgEmf_4core4sync6atomicNtB5_10AtomicBool5storeCs1_1a", atomic(false, 0)),
            ("_ZN4core4sync6atomic11AtomicUsize9fetch_add17hddff583a5c688f4fE", atomic(false, 0)),
            ("_ZN4core4sync6atomic11AtomicUsize12fetch_update17hddff583a5c688f4fE", None),
            ("_ZN4core4sync6atomic11AtomicUsize3new17h35a28002cec81c25E", None),
            ("__aarch64_cas4_acq", atomic(false, 2)),
            ("__aarch64_ldadd8_rel", atomic(false, 1)),
            ("__aarch64_sync_cache_range", None),
            ("_ZN8synctest3sys6lender4lend17h35a28002cec81c25E", Some(Role::Unpatched)),
            ("_ZN8synctest3api6bubble3run17h35a28002cec81c25E", None),
            ("_ZN16synctest_gallery4load17h35a28002cec81c25E", None),
            ("_RNvCsfLfy_7___rustc12___rust_alloc", Some(Role::Allocator)),
            ("_ZN3std6thread6scoped9ScopeData3new17h35a28002cec81c25E", Some(Role::Minor)),
            (
                "_ZN71_$LT$alloc..sync..Arc$LT$T$C$A$GT$$u20$as$u20$core..ops..drop..Drop$GT$4drop17hE",
                Some(Role::Minor),
            ),
            ("_ZN5alloc4sync16Arc$LT$T$C$A$GT$10try_unwrap17h35a28002cec81c25E", None),
            ("main", None),
        ] {
            assert_eq!(
                role_of_function(format!("{name}\0_RNvCs_4load\0").as_bytes()),
                role,
                "{name}"
            );
        }
    }
}
