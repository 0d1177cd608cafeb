//! Gives a child a network namespace with loopback alone, and lets this process listen inside it.
//!
//! An ordinary user needs a user namespace for that. Only a new process can make one, so the child opens the
//! socket before its program starts, and passes it back.

use std::{
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    net::TcpListener,
    os::unix::{net::UnixDatagram, process::CommandExt},
    sync::Arc,
};

use anyhow::{Context, Result};
use nix::unistd::{getegid, geteuid};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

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
            unsafe { command.pre_exec(move || enter(&parent, &files)) };
        }
    }

    /// The socket that listens on `PORT` in the network of the child, which must have started.
    pub fn listener(self) -> Result<TcpListener> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&self.ours, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::DONTWAIT)?;
        let passed = control.drain().find_map(|part| match part {
            RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
            _ => None,
        });
        // Later children do not inherit a clone.
        Ok(passed.context("the child passed no socket")?.try_clone()?.into())
    }

    /// How many connections and datagrams have found nobody in the network of this process.
    pub fn failed_dials(pid: u32) -> u64 {
        // procfs refuses this file on a kernel without UDP-Lite. Each protocol has a line of names, and then one of numbers.
        let table = std::fs::read_to_string(format!("/proc/{pid}/net/snmp")).unwrap_or_default();
        let lines: Vec<_> = table.lines().collect();
        let counters = lines.chunks_exact(2).flat_map(|pair| pair[0].split(' ').zip(pair[1].split(' ')));
        let failures =
            counters.filter(|(name, _)| matches!(*name, "AttemptFails" | "NoPorts" | "OutNoRoutes"));
        failures.filter_map(|(_, count)| count.parse::<u64>().ok()).sum()
    }
}

/// Runs in the child, between fork and exec. `files` map its user into a new user namespace.
#[cfg(target_os = "linux")]
fn enter(parent: &UnixDatagram, files: &[(&std::ffi::CStr, String)]) -> io::Result<()> {
    use std::{
        fs,
        io::{IoSlice, Write},
        net::Ipv4Addr,
        os::fd::{AsFd, AsRawFd},
    };

    use nix::{
        errno::Errno,
        fcntl::{OFlag, open},
        libc,
        sched::{CloneFlags, unshare},
        sys::stat::Mode,
    };
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

    if unshare(CloneFlags::CLONE_NEWNET).is_err() {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET)?;
        for (path, text) in files {
            fs::File::from(open(*path, OFlag::O_WRONLY, Mode::empty())?).write_all(text.as_bytes())?;
        }
    }
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, OwnNetwork::PORT))?;
    // SAFETY: zeroes are a valid `ifreq`, and the pointer is to a local that outlives the call.
    unsafe {
        let mut loopback: libc::ifreq = std::mem::zeroed();
        loopback.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        loopback.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SIOCSIFFLAGS as _, &loopback))?;
    }
    let (sockets, mut space) =
        ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    sendmsg(parent, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &UnixDatagram, _: &[(&std::ffi::CStr, String)]) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
