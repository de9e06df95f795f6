//! Every wait has an end and a message, and nobody queues behind one for long.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use ashore_conformance::World;
use ashore_core::fault;

use crate::Cases;

pub fn on_postgres() -> Cases {
    cases![
        readers_get_past_a_load_that_waits_for_a_lock,
        the_server_s_time_outs_do_not_end_a_slow_load,
        a_silent_source_is_given_up_and_tried_again,
        a_query_at_work_is_not_silent,
    ]
}

pub fn on_mysql() -> Cases {
    cases![readers_get_past_a_load_that_waits_for_a_lock,]
}

fn readers_get_past_a_load_that_waits_for_a_lock(world: &World) {
    let is_postgres = world.store.url().starts_with("postgres");
    // A reader fails if it has to wait for longer.
    world.sql(if is_postgres { "SET lock_timeout = '3s'" } else { "SET lock_wait_timeout = 3" });
    world.write("in/a.csv", "id\n1\n");
    world.run("load in URL --table s.t").succeeded();
    world.write("in/b.csv", "id,v\n2,b\n");
    let holder = world.store.connect();
    let id = world
        .sql_on(&*holder, if is_postgres { "SELECT pg_backend_pid()" } else { "SELECT connection_id()" })
        .remove(0);
    world.sql_on(&*holder, "BEGIN; SELECT * FROM {t}");
    let mut load = world.start("load in URL --table s.t --lock-timeout 5s");
    while !load.has_ended() {
        world.expect(&["1"]);
        std::thread::sleep(Duration::from_millis(100));
    }
    load.wait().failed(&["waiting for a lock", &format!(" {id} "), "lock_timeout"]);

    let load = world.start("load in URL --table s.t --truncate");
    std::thread::sleep(Duration::from_millis(1500));
    world.sql_on(&*holder, "COMMIT");
    load.wait().succeeded();
    world.expect(&["1|NULL", "2|b"]);
}

fn the_server_s_time_outs_do_not_end_a_slow_load(world: &World) {
    let database = world.sql("SELECT current_database()").remove(0);
    world.set_up(&format!(
        "CREATE VIEW {{slow}} AS SELECT 1 AS id FROM pg_sleep(1); ALTER DATABASE {database} SET statement_timeout = 400;
         ALTER DATABASE {database} SET idle_in_transaction_session_timeout = 400"
    ));
    let paused = world.pause_at(fault::WRITTEN, "load URL URL --source-table s.slow --table s.t --method bulk");
    std::thread::sleep(Duration::from_secs(1));
    assert!(!paused.resume().changed([1, 0, 0]).stderr.contains("trying again"));
    world.run("load URL URL --source-table s.slow --table s.u --method pushdown").changed([1, 0, 0]);
}

/// A way to the server. The first connection that asks for rows gets nothing more.
fn stalling(url: &str) -> String {
    let (listener, server) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        url.rsplit_once('@').unwrap().1.split_once('/').unwrap().0.to_owned(),
    );
    let own = url.replace(&server, &listener.local_addr().unwrap().to_string()) + "?sslmode=disable";
    let has_stalled = std::sync::Arc::new(std::sync::atomic::AtomicBool::new(false));
    std::thread::spawn(move || {
        for mut client in listener.incoming().map(Result::unwrap) {
            let (mut server, has_stalled) = (TcpStream::connect(&server).unwrap(), has_stalled.clone());
            let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
            std::thread::spawn(move || {
                let (mut buffer, mut is_stalled) = (vec![0; 1 << 16], false);
                while let Ok(count @ 1..) = client.read(&mut buffer) {
                    let asks = buffer[..count].windows(6).any(|bytes| bytes == b"STDOUT");
                    is_stalled |= asks && !has_stalled.swap(true, std::sync::atomic::Ordering::SeqCst);
                    if !is_stalled && server.write_all(&buffer[..count]).is_err() {
                        break;
                    }
                }
                let _ = server.shutdown(std::net::Shutdown::Both);
            });
        }
    });
    own
}

fn a_silent_source_is_given_up_and_tried_again(world: &World) {
    world.set_up("CREATE TABLE {src} AS SELECT 1 AS id");
    let load = format!("load {} sqlite:app.db --source-table s.src --read-timeout 2s -v", stalling(&world.store.url()));
    world.run(&load).changed([1, 0, 0]).said(&["has been silent", "trying again", r#"FROM "s"."src""#]);
}

fn a_query_at_work_is_not_silent(world: &World) {
    world.set_up("CREATE VIEW {slow} AS SELECT 1 AS id FROM pg_sleep(4)");
    assert_eq!(
        world.run("load URL sqlite:app.db --source-table s.slow --read-timeout 2s").changed([1, 0, 0]).stderr,
        ""
    );
}
