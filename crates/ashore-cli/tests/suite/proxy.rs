//! Connections that are really cut, by a proxy between ashore and the server.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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

/// What the proxy does the first time that the client sends certain bytes. The client's side is always closed.
#[derive(Clone, Copy, PartialEq)]
enum Cut {
    Before,
    After,
    /// It sends them a second later, when the client is already asking what happened.
    Late,
    /// It sends them, and takes no more connections.
    ForGood,
}

/// Loads three rows from standard input, which has no state that could hide a second commit.
fn load_through(world: &World, trigger: &'static [u8], cut: Cut) -> ashore_conformance::Ran {
    let url = world.store.url();
    let server = url.rsplit_once('@').unwrap().1.split_once('/').unwrap().0.to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
    let has_cut = Arc::new(AtomicBool::new(false));
    let flag = has_cut.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().take(20).take_while(|_| !(cut == Cut::ForGood && flag.load(Ordering::SeqCst)))
        {
            let (client, server, flag) = (client.unwrap(), TcpStream::connect(&server).unwrap(), flag.clone());
            std::thread::spawn(move || relay(client, server, trigger, cut, &flag));
        }
    });
    world.write("a.csv", "id\n1\n2\n3\n");
    let ran = world.run(&format!("load - {url} --table s.t <a.csv"));
    assert!(has_cut.load(Ordering::SeqCst), "the proxy never saw its trigger");
    world.expect(&["1", "2", "3"]);
    ran
}

fn relay(mut client: TcpStream, mut server: TcpStream, trigger: &[u8], cut: Cut, has_cut: &AtomicBool) {
    [&client, &server].iter().for_each(|stream| stream.set_nodelay(true).unwrap());
    let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
    std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let bytes = &buffer[..count];
        if bytes.windows(trigger.len()).any(|window| window == trigger) && !has_cut.swap(true, Ordering::SeqCst) {
            client.shutdown(Shutdown::Both).unwrap();
            if cut != Cut::Before {
                std::thread::sleep(Duration::from_secs((cut == Cut::Late).into()));
                server.write_all(bytes).unwrap();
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
