//! Takes a feature away from a process, as a container or an old kernel does. See seccomp(2).

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long, sock_filter};
use std::mem::offset_of;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// A call that fails with `errno`: always, or when it has that first argument.
#[derive(Clone, Copy)]
pub struct Denial {
    pub call: c_long,
    pub first: Option<u32>,
    pub errno: i32,
}

impl Denial {
    fn instructions(self) -> Vec<sock_filter> {
        let op = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
        let load = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
        let skip_unless = |value, count| op(BPF_JMP | BPF_JEQ | BPF_K, value, count);
        let mut code = vec![op(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | self.errno as u32, 0)];
        if let Some(first) = self.first {
            code.splice(..0, [load(offset_of!(libc::seccomp_data, args)), skip_unless(first, 1)]);
        }
        let rest = code.len() as u8;
        code.splice(..0, [load(0), skip_unless(self.call as u32, rest)]);
        code.push(op(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0));
        code
    }

    /// Applies to `command` and all that it starts.
    pub fn impose_on(self, command: &mut Command) {
        let mut code = self.instructions();
        let install = move || {
            let program = libc::sock_fprog { len: code.len() as u16, filter: code.as_mut_ptr() };
            // SAFETY: `program` points to `code`, which outlives the calls.
            let failed = unsafe {
                libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) != 0
                    || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) != 0
            };
            if failed { Err(std::io::Error::last_os_error()) } else { Ok(()) }
        };
        // SAFETY: `install` makes only system calls, which is safe after a fork.
        unsafe { command.pre_exec(install) };
    }
}
