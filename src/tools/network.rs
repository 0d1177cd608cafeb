//! Gives a child a network namespace with loopback alone, in which this process can listen and connect.
//!
//! An ordinary user needs a user namespace for that, which a process with threads can neither make nor join. But a
//! socket stays in the network in which it was made. So the child makes them before its program starts, and passes them back.

use std::{
    io::{self, IoSliceMut, Write},
    mem::MaybeUninit,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use nix::unistd::{getegid, geteuid};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use tokio::net::{TcpSocket, TcpStream};

use super::{Mounts, blocking};
use crate::deadline;

/// The network of one child. It ends with the child and the sockets.
pub(crate) struct OwnNetwork {
    ours: Mutex<UnixStream>,
    plan: Arc<Plan>,
}

/// What the child does before its program starts.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Plan {
    parent: UnixStream,
    port: u16,
    /// With these, it also leaves a helper that makes a socket on each request.
    mounts: Option<Arc<Mounts>>,
    /// The files that map its user into a new user namespace.
    maps: [(&'static std::ffi::CStr, String); 3],
}

impl OwnNetwork {
    /// `port` is the listener's. With `mounts`, the child gets those too, and `connect` works.
    pub fn new(port: u16, mounts: Option<Arc<Mounts>>) -> Result<Self> {
        let ((ours, parent), user, group) = (UnixStream::pair()?, geteuid(), getegid());
        ours.set_read_timeout(Some(deadline::scaled(Duration::from_secs(10))))?;
        let maps = [
            (c"/proc/self/setgroups", "deny".to_owned()),
            (c"/proc/self/uid_map", format!("{user} {user} 1")),
            (c"/proc/self/gid_map", format!("{group} {group} 1")),
        ];
        Ok(Self { ours: ours.into(), plan: Arc::new(Plan { parent, port, mounts, maps }) })
    }

    pub(super) fn prepare(&self) -> impl Fn(&mut std::process::Command) + Send + Sync + use<> {
        let plan = self.plan.clone();
        move |command| {
            let plan = plan.clone();
            // SAFETY: `enter` makes only system calls, and allocates nothing.
            unsafe { command.pre_exec(move || enter(&plan)) };
        }
    }

    /// The socket that listens in the network of the child, which must have started. It can be taken once.
    pub fn listener(&self) -> Result<TcpListener> {
        Ok(receive(&self.ours.lock().unwrap())?.into())
    }

    /// Connects to a port of the child's loopback.
    pub async fn connect(&self, port: u16) -> Result<TcpStream> {
        let socket = std::net::TcpStream::from(blocking(|| {
            let mut helper = self.ours.lock().unwrap();
            helper.write_all(&[0])?;
            receive(&helper)
        })?);
        socket.set_nonblocking(true)?;
        Ok(TcpSocket::from_std_stream(socket).connect((Ipv4Addr::LOCALHOST, port).into()).await?)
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

fn receive(channel: &UnixStream) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
    let passed = control.drain().find_map(|part| match part {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    // Later children do not inherit a clone.
    Ok(passed.context("the child passed no socket")?.try_clone()?)
}

/// Runs in the child, between fork and exec.
#[cfg(target_os = "linux")]
fn enter(plan: &Plan) -> io::Result<()> {
    use std::{
        fs,
        os::fd::{AsFd, AsRawFd},
    };

    use nix::{
        errno::Errno,
        fcntl::{OFlag, open},
        libc,
        sched::{CloneFlags, unshare},
        sys::stat::Mode,
    };

    let flags = plan.mounts.iter().fold(CloneFlags::CLONE_NEWNET, |flags, _| flags | CloneFlags::CLONE_NEWNS);
    if unshare(flags).is_err() {
        unshare(CloneFlags::CLONE_NEWUSER | flags)?;
        for (path, text) in &plan.maps {
            fs::File::from(open(*path, OFlag::O_WRONLY, Mode::empty())?).write_all(text.as_bytes())?;
        }
    }
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, plan.port))?;
    // SAFETY: zeroes are a valid `ifreq`, and the pointer is to a local that outlives the call.
    unsafe {
        let mut loopback: libc::ifreq = std::mem::zeroed();
        loopback.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        loopback.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        Errno::result(libc::ioctl(listener.as_raw_fd(), libc::SIOCSIFFLAGS as _, &loopback))?;
    }
    send(&plan.parent, listener.as_fd())?;
    let Some(mounts) = &plan.mounts else { return Ok(()) };
    leave_a_helper(&plan.parent)?;
    Ok(mounts.enter()?)
}

#[cfg(target_os = "linux")]
fn send(parent: &UnixStream, socket: std::os::fd::BorrowedFd<'_>) -> io::Result<()> {
    use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

    let (sockets, mut space) = ([socket], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sockets));
    Ok(sendmsg(parent, &[io::IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL).map(drop)?)
}

/// Forks a process that answers each byte with a new socket. It is in the child's group, and ends with that.
#[cfg(target_os = "linux")]
fn leave_a_helper(parent: &UnixStream) -> io::Result<()> {
    use std::{
        io::Read,
        os::fd::{AsFd, AsRawFd},
    };

    use nix::{errno::Errno, libc};
    use rustix::net::{AddressFamily, SocketType, socket};

    // SAFETY: the new process makes only system calls, and never returns.
    unsafe {
        if Errno::result(libc::fork())? > 0 {
            return Ok(());
        }
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        // It must not hold the runner's files, such as the pipe whose end tells that the program has started.
        let own = parent.as_raw_fd();
        for (first, last) in [(0, own - 1), (own + 1, i32::MAX)] {
            if libc::syscall(libc::SYS_close_range, first, last, 0) != 0 {
                (first..=last.min(1 << 16)).for_each(|file| _ = libc::close(file));
            }
        }
        while matches!((&*parent).read(&mut [0]), Ok(1))
            && socket(AddressFamily::INET, SocketType::STREAM, None)
                .is_ok_and(|new| send(parent, new.as_fd()).is_ok())
        {}
        libc::_exit(0)
    }
}

#[cfg(not(target_os = "linux"))]
fn enter(_: &Plan) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
