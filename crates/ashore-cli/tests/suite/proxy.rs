//! Connections that are really cut, by a proxy between ashore and the server.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ashore_conformance::World;

use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_cut_during_copy_is_retried,
        a_commit_that_never_arrives_is_retried,
        a_commit_whose_reply_is_cut_is_not_repeated,
        a_commit_that_arrives_late_is_waited_for,
        a_commit_that_cannot_be_settled_says_so,
    ]
}

const COMMIT: &[u8] = b"SELECT; COMMIT";

/// The packet of the client's that has these bytes, after so many others that have them.
#[derive(Clone, Copy)]
pub struct Trigger {
    pub bytes: &'static [u8],
    pub after: usize,
}

/// What the proxy does with that packet. The client's side is always closed.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Before,
    After,
    /// It sends it a second later, when the client is already asking what happened.
    Late,
    /// It sends it, and takes no more connections.
    ForGood,
}

pub struct Proxy {
    pub url: String,
    address: SocketAddr,
    state: Arc<State>,
}

struct State {
    trigger: Trigger,
    cut: Cut,
    matches: AtomicUsize,
    is_closed: AtomicBool,
    server: Mutex<String>,
}

fn address_in(url: &str) -> String {
    url.rsplit_once('@').unwrap().1.split_once('/').unwrap().0.to_owned()
}

impl Proxy {
    pub fn start(url: &str, trigger: Trigger, cut: Cut) -> Self {
        let server = address_in(url);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let plain = if url.starts_with("mysql") { "?ssl-mode=disabled" } else { "?sslmode=disable" };
        let address = listener.local_addr().unwrap();
        let url = url.replace(&server, &address.to_string()) + plain;
        let state = Arc::new(State { trigger, cut, matches: 0.into(), is_closed: false.into(), server: server.into() });
        let own = state.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !own.is_closed.load(Ordering::SeqCst)) {
                let (client, own) = (client.unwrap(), own.clone());
                let server = TcpStream::connect(&*own.server.lock().unwrap()).unwrap();
                std::thread::spawn(move || relay(client, server, &own));
            }
        });
        Self { url, address, state }
    }

    /// One that cuts nothing.
    pub fn plain(url: &str) -> Self {
        Self::start(url, Trigger { bytes: b"", after: usize::MAX }, Cut::Before)
    }

    /// Sends later connections to another server.
    pub fn redirect(&self, url: &str) {
        *self.state.server.lock().unwrap() = address_in(url);
    }

    pub fn has_cut(&self) -> bool {
        self.state.matches.load(Ordering::SeqCst) > self.state.trigger.after
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.is_closed.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}

fn relay(mut client: TcpStream, mut server: TcpStream, state: &State) {
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
    let (mut buffer, Trigger { bytes: wanted, after }, cut) = (vec![0; 1 << 16], state.trigger, state.cut);
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let bytes = &buffer[..count];
        let is_match = wanted.is_empty() || bytes.windows(wanted.len()).any(|window| window == wanted);
        if is_match && state.matches.fetch_add(1, Ordering::SeqCst) == after {
            state.is_closed.fetch_or(cut == Cut::ForGood, Ordering::SeqCst);
            let _ = client.shutdown(Shutdown::Both);
            if cut != Cut::Before {
                std::thread::sleep(Duration::from_secs((cut == Cut::Late).into()));
                let _ = server.write_all(bytes);
                std::thread::sleep(Duration::from_secs(1));
            }
            break;
        }
        if server.write_all(bytes).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}

/// Loads three rows from standard input, which has no state that could hide a second commit.
fn load_through(world: &World, bytes: &'static [u8], cut: Cut) -> ashore_conformance::Ran {
    let proxy = Proxy::start(&world.store.url(), Trigger { bytes, after: 0 }, cut);
    world.write("a.csv", "id\n1\n2\n3\n");
    let ran = world.run(&format!("load - {} --table s.t <a.csv", proxy.url));
    assert!(proxy.has_cut(), "the proxy never saw its trigger");
    world.expect(&["1", "2", "3"]);
    ran
}

fn a_cut_during_copy_is_retried(world: &World) {
    load_through(world, b"PGCOPY", Cut::Before).changed([3, 0, 0]).said(&["trying again"]);
}

fn a_commit_that_never_arrives_is_retried(world: &World) {
    load_through(world, COMMIT, Cut::Before).changed([3, 0, 0]).said(&["trying again"]);
}

fn a_commit_whose_reply_is_cut_is_not_repeated(world: &World) {
    assert_eq!(load_through(world, COMMIT, Cut::After).changed([3, 0, 0]).stderr, "");
}

fn a_commit_that_arrives_late_is_waited_for(world: &World) {
    assert_eq!(load_through(world, COMMIT, Cut::Late).changed([3, 0, 0]).stderr, "");
}

fn a_commit_that_cannot_be_settled_says_so(world: &World) {
    let ran = load_through(world, COMMIT, Cut::ForGood).failed(&["cannot tell whether", "z_ashore.receipts"]);
    assert_eq!(ran.json()["models"][0]["error_kind"], "unsettled");
}
