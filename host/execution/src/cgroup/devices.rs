//! Keeps a cgroup from opening some character devices. Version 2 has no file for that, and asks an eBPF program.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::libc::{SYS_bpf, c_long, syscall};
use rustix::fs::{Dev, major, minor};

use super::Cgroup;

// These are from linux/bpf.h.
const PROG_LOAD: c_long = 5;
const PROG_ATTACH: c_long = 8;
const PROG_TYPE_CGROUP_DEVICE: u32 = 15;
const ATTACH_TYPE_CGROUP_DEVICE: u32 = 6;
/// The program replaces any that the cgroup has, and a child's replaces it in turn. Those of systemd still run.
const ALLOW_OVERRIDE: u32 = 1;
const CHARACTER_DEVICE: u32 = 2;

const LOAD_WORD: u8 = 0x61;
const AND: u8 = 0x57;
const SKIP_UNLESS_EQUAL: u8 = 0x55;
const MOVE: u8 = 0xb7;
const EXIT: u8 = 0x95;

#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

#[repr(C)]
struct Load {
    program_type: u32,
    length: u32,
    instructions: u64,
    license: u64,
}

#[repr(C)]
struct Attach {
    cgroup: i32,
    program: i32,
    attach_type: u32,
    flags: u32,
}

/// It takes root.
#[allow(unsafe_code, reason = "neither nix nor rustix has this system call")]
pub(super) fn deny(cgroup: &Cgroup, devices: &[Dev]) -> io::Result<()> {
    let (program, dir) = (program(devices), File::open(&cgroup.0)?);
    let load = Load {
        program_type: PROG_TYPE_CGROUP_DEVICE,
        length: program.len() as u32,
        instructions: program.as_ptr().expose_provenance() as u64,
        license: c"".as_ptr().expose_provenance() as u64,
    };
    let checked = |result: c_long| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) };
    // SAFETY: The kernel only reads the request and what it points to, and returns a descriptor that is new.
    let loaded = unsafe { OwnedFd::from_raw_fd(checked(syscall(SYS_bpf, PROG_LOAD, &load, size_of::<Load>()))?) };
    let (cgroup, program) = (dir.as_raw_fd(), loaded.as_raw_fd());
    let attach = Attach { cgroup, program, attach_type: ATTACH_TYPE_CGROUP_DEVICE, flags: ALLOW_OVERRIDE };
    // SAFETY: The kernel only reads the request.
    checked(unsafe { syscall(SYS_bpf, PROG_ATTACH, &attach, size_of::<Attach>()) }).map(drop)
}

/// Register 1 points to three words: the kind of device and access, the major number and the minor number.
/// Register 0 says in the end whether the access is allowed.
fn program(devices: &[Dev]) -> Vec<Instruction> {
    let op = |code, to: u8, from: u8, offset, value| {
        let registers = if cfg!(target_endian = "little") { from << 4 | to } else { to << 4 | from };
        Instruction { code, registers, offset, value }
    };
    let mut program = vec![op(LOAD_WORD, 2, 1, 0, 0), op(AND, 2, 0, 0, 0xffff)];
    program.extend([op(LOAD_WORD, 3, 1, 4, 0), op(LOAD_WORD, 4, 1, 8, 0)]);
    for &device in devices {
        program.extend([
            op(SKIP_UNLESS_EQUAL, 2, 0, 4, CHARACTER_DEVICE),
            op(SKIP_UNLESS_EQUAL, 3, 0, 3, major(device)),
            op(SKIP_UNLESS_EQUAL, 4, 0, 2, minor(device)),
            op(MOVE, 0, 0, 0, 0),
            op(EXIT, 0, 0, 0, 0),
        ]);
    }
    program.extend([op(MOVE, 0, 0, 0, 1), op(EXIT, 0, 0, 0, 0)]);
    program
}
