//! Gives a child a network namespace with loopback alone, and lets this process listen inside it.
//!
//! An ordinary user needs a user namespace for that. Only a new process can make one, so the child opens the
//! socket before its program starts, and passes it back.

use std::{
    fs,
    io::{self, IoSliceMut},
    net::TcpListener,
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::{net::UnixDatagram, process::CommandExt},
    },
    sync::Arc,
};

use anyhow::{Context, Result};
use nix::{
    sys::socket::{ControlMessageOwned, MsgFlags, recvmsg},
    unistd::{getegid, geteuid},
};

/// The network of one child. It ends with the child and the listener.
pub(crate) struct OwnNetwork {
    ours: UnixDatagram,
    theirs: Arc<UnixDatagram>,
}

impl OwnNetwork {
    /// The listener's port. Each network is new, so it is always free.
    pub const PORT: u16 = 16443;

    pub fn new() -> Result<Self> {
        let (ours, theirs) = UnixDatagram::pair()?;
        Ok(Self { ours, theirs: Arc::new(theirs) })
    }

    pub(super) fn prepare(&self) -> impl Fn(&mut std::process::Command) + Send + Sync + use<> {
        let parent = self.theirs.clone();
        move |command| {
            let (parent, user, group) = (parent.clone(), geteuid(), getegid());
            let files = [
                (c"/proc/self/setgroups", "deny".to_owned()),
                (c"/proc/self/uid_map", format!("{user} {user} 1")),
                (c"/proc/self/gid_map", format!("{group} {group} 1")),
            ];
            // SAFETY: `enter` makes only system calls, and allocates nothing.
            unsafe { command.pre_exec(move || enter(parent.as_raw_fd(), &files)) };
        }
    }

    /// The socket that listens on `PORT` in the network of the child, which must have started.
    pub fn listener(self) -> Result<TcpListener> {
        let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd));
        let mut data = [IoSliceMut::new(&mut byte)];
        let message =
            recvmsg::<()>(self.ours.as_raw_fd(), &mut data, Some(&mut control), MsgFlags::MSG_DONTWAIT)?;
        let passed = message.cmsgs()?.find_map(|part| match part {
            ControlMessageOwned::ScmRights(sockets) => sockets.first().copied(),
            _ => None,
        });
        // SAFETY: the kernel has just made this descriptor, so nothing else owns it.
        let inheritable = unsafe { TcpListener::from_raw_fd(passed.context("the child passed no socket")?) };
        // Later children do not inherit a clone.
        Ok(inheritable.try_clone()?)
    }

    /// How many connections and datagrams have found nobody in the network of this process.
    pub fn failed_dials(pid: u32) -> u64 {
        let table = fs::read_to_string(format!("/proc/{pid}/net/snmp")).unwrap_or_default();
        // Each protocol has a line of names, and then a line of numbers.
        let lines: Vec<_> = table.lines().collect();
        let counters = lines.chunks_exact(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
        let failures =
            counters.filter(|(name, _)| matches!(*name, "AttemptFails" | "NoPorts" | "OutNoRoutes"));
        failures.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
    }
}

/// Runs in the child, between fork and exec. `files` map its user into a new user namespace.
#[cfg(target_os = "linux")]
fn enter(parent: RawFd, files: &[(&std::ffi::CStr, String)]) -> io::Result<()> {
    use std::{io::Write, net::Ipv4Addr};

    use nix::{
        errno::Errno,
        fcntl::{OFlag, open},
        libc,
        sched::{CloneFlags, unshare},
        sys::stat::Mode,
    };

    if unshare(CloneFlags::CLONE_NEWNET).is_err() {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
        for (path, text) in files {
            fs::File::from(open(*path, OFlag::O_WRONLY, Mode::empty())?).write_all(text.as_bytes())?;
        }
    }
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, OwnNetwork::PORT))?;
    // SAFETY: zeroes are valid for both structures, and each pointer is to a local that outlives its call.
    // nix's `sendmsg` would allocate, which is not safe after a fork.
    unsafe {
        let mut loopback: libc::ifreq = std::mem::zeroed();
        loopback.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        loopback.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SIOCSIFFLAGS as _, &loopback))?;

        let (mut byte, mut control) = ([0u8], [0u64; 4]);
        let mut data = libc::iovec { iov_base: byte.as_mut_ptr().cast(), iov_len: 1 };
        let mut message: libc::msghdr = std::mem::zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        message.msg_control = control.as_mut_ptr().cast();
        message.msg_controllen = libc::CMSG_SPACE(size_of::<RawFd>() as _) as _;
        let header = libc::CMSG_FIRSTHDR(&message);
        ((*header).cmsg_level, (*header).cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
        (*header).cmsg_len = libc::CMSG_LEN(size_of::<RawFd>() as _) as _;
        libc::CMSG_DATA(header).cast::<RawFd>().write_unaligned(listener.as_raw_fd());
        Errno::result(libc::sendmsg(parent, &message, 0))?;
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn enter(_: RawFd, _: &[(&std::ffi::CStr, String)]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
