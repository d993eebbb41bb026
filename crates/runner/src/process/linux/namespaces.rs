//! The namespaces that a supervisor enters before it starts its child. A user namespace lets any user make the others.

use std::fs::{self, File};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{Pid, getegid, geteuid};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketType,
};
use tokio::io::Interest;

use crate::process::{Cover, OwnNetwork, Terms, real_path};

/// The kernel passes no more than this many in one message.
const MAX_LISTENERS: usize = 253;
const LOOPBACK_INDEX: u32 = 1;
const SHARED_MEMORY: &str = "/dev/shm";

fn failure(what: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("cannot {what}: {error}"))
}

/// The process must have one thread, and must still be dumpable, or it may not write its own maps.
pub(super) fn enter(namespace: CloneFlags) -> io::Result<()> {
    let user = geteuid();
    let group = getegid();
    unshare(CloneFlags::CLONE_NEWUSER | namespace)
        .map_err(io::Error::from)
        .map_err(failure("make a user namespace"))?;
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .map_err(failure("map the user in its namespace"))
}

/// Leaves the process with a loopback of its own and no other interface, and gives the runner listeners on it.
pub(in crate::process) fn enter_network(network: &OwnNetwork) -> io::Result<()> {
    // An abstract name belongs to the network namespace that is about to be left.
    let runner = UnixStream::connect_addr(&SocketAddr::from_abstract_name(&network.handover)?)?;
    enter(CloneFlags::CLONE_NEWNET)?;
    raise_loopback()?;
    let listeners = network.listen.iter().map(TcpListener::bind).collect::<io::Result<Vec<_>>>()?;
    let descriptors = Vec::from_iter(listeners.iter().map(AsFd::as_fd));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LISTENERS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(&runner, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

/// Gives a process that has a user namespace shared memory of its own, which ends with it and holds nothing of other
/// programs'. A container may refuse this, and then only its own programs share it.
pub(in crate::process) fn separate_shared_memory(terms: &Terms) {
    let _ = unshare(CloneFlags::CLONE_NEWIPC);
    let mut needed = terms.sandbox.iter().flat_map(|sandbox| &sandbox.writable);
    if !needed.any(|path| real_path(path).starts_with(SHARED_MEMORY))
        && unshare(CloneFlags::CLONE_NEWNS).is_ok()
    {
        let size = terms.limits.map(|limits| format!("size={}m", limits.memory_mib));
        let _ = mount(
            Some("tmpfs"),
            SHARED_MEMORY,
            Some("tmpfs"),
            MsFlags::MS_NOSUID | MsFlags::MS_NODEV,
            size.as_deref(),
        );
    }
}

/// Does what `ip link set lo up` does.
pub(super) fn raise_loopback() -> io::Result<()> {
    let up = libc::IFF_UP.cast_unsigned().to_ne_bytes();
    let request = [
        // The header has the length, the type, the flags, a sequence number and a sender.
        &32_u32.to_ne_bytes()[..],
        &libc::RTM_NEWLINK.to_ne_bytes(),
        &((libc::NLM_F_REQUEST | libc::NLM_F_ACK) as u16).to_ne_bytes(),
        &[0; 8],
        // The link has a family and a type, its index, its flags, and which of those to change.
        &[0; 4],
        &LOOPBACK_INDEX.to_ne_bytes(),
        &up,
        &up,
    ]
    .concat();
    let exchange = || {
        let kernel = rustix::net::socket(AddressFamily::NETLINK, SocketType::RAW, None)?;
        rustix::net::send(&kernel, &request, SendFlags::empty())?;
        let mut reply = [0; 20];
        rustix::net::recv(&kernel, &mut reply, RecvFlags::empty())?;
        // The header is followed by the error's number, negated.
        let [.., a, b, c, d] = reply;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negated => Err(io::Error::from_raw_os_error(-negated)),
        }
    };
    exchange().map_err(failure("raise the loopback of a network namespace"))
}

/// The runner's end of [`enter_network`].
pub(in crate::process) struct Handover(tokio::net::UnixListener);

impl Handover {
    pub fn bind(name: &str) -> io::Result<Self> {
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener).map(Self)
    }

    /// The listeners come in the order of their addresses.
    pub async fn receive(self, supervisor: Pid) -> io::Result<Vec<TcpListener>> {
        let stream = loop {
            let (stream, _) = self.0.accept().await?;
            // Any user can connect to an abstract name.
            if stream.peer_cred()?.pid() == Some(supervisor.as_raw()) {
                break stream;
            }
        };
        let read = || {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_LISTENERS))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            rustix::net::recvmsg(
                &stream,
                &mut [IoSliceMut::new(&mut [0])],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )?;
            Ok(match control.drain().next() {
                Some(RecvAncillaryMessage::ScmRights(descriptors)) => {
                    descriptors.map(TcpListener::from).collect()
                }
                _ => Vec::new(),
            })
        };
        stream.async_io(Interest::READABLE, read).await
    }
}

/// Mounts something empty over each hidden path. The rest of the files stay just as they are, which Landlock cannot do.
pub(in crate::process) fn enter_cover(cover: &Cover) -> io::Result<()> {
    const NONE: Option<&str> = None;
    enter(CloneFlags::CLONE_NEWNS)?;
    let directory = std::env::current_dir()?;
    // These are opened now, because their paths are about to lead nowhere.
    let kept = cover
        .kept
        .iter()
        .map(|path| Ok((real_path(path), File::open(path)?)))
        .collect::<io::Result<Vec<_>>>()?;
    let mount_all = || {
        let mut covered = Vec::new();
        for path in &cover.hidden {
            if path.is_dir() {
                covered.push(path);
                mount(Some("tmpfs"), path, Some("tmpfs"), MsFlags::empty(), Some("mode=0700,size=64k"))?;
            } else if path.exists() {
                mount(Some("/dev/null"), path, NONE, MsFlags::MS_BIND, NONE)?;
            }
        }
        for (path, folder) in &kept {
            fs::create_dir_all(path)?;
            let source = Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string());
            mount(Some(&source), path, NONE, MsFlags::MS_BIND, NONE)?;
        }
        // What was written there would be lost without a word. One that another now covers is gone.
        for path in covered
            .into_iter()
            .filter(|path| cover.hidden.iter().all(|outer| outer == *path || !path.starts_with(outer)))
        {
            mount(NONE, path, NONE, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, NONE)?;
        }
        Ok(())
    };
    mount_all().map_err(failure("mount over what is hidden"))?;
    // A working folder that is hidden would otherwise still be in reach.
    std::env::set_current_dir(directory).map_err(failure("work in a folder that is hidden"))
}
