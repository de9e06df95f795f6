//! A file by its HTTP URL.

use std::sync::{Arc, Mutex};

use ashore_conformance::World;

use super::mock::{Mock, ok, reply};
use crate::Cases;

pub fn all() -> Cases {
    cases![
        a_file_is_skipped_while_its_tag_stays,
        a_file_without_a_tag_is_known_by_its_content,
        a_page_or_a_cut_file_is_no_file,
    ]
}

fn a_file_is_skipped_while_its_tag_stays(world: &World) {
    let version = Arc::new(Mutex::new(1));
    let own = version.clone();
    let mock = Mock::start(move |request| match *own.lock().unwrap() {
        version if request.header("if-none-match") == format!("\"{version}\"") => reply(304, ""),
        version => ok(format!("id,v\n1,{version}\n")).with("etag", format!("\"{version}\"")),
    });
    let load = format!("load {}/a.csv?sig=s3cret URL --table s.t --mode upsert --key id", mock.url);
    world.run(&load).changed([1, 0, 0]);
    let first = mock.requests().len();
    world.run(&load).skipped();
    assert!(mock.requests()[first..].iter().all(|it| it.header("if-none-match") == "\"1\""));
    *version.lock().unwrap() = 2;
    world.run(&load).changed([0, 1, 0]);
    world.expect(&["1|2"]);
    assert!(!world.sql("SELECT * FROM {z_ashore.files}").concat().contains("s3cret"));
}

fn a_file_without_a_tag_is_known_by_its_content(world: &World) {
    let mock = Mock::start(|_| ok("id\n1\n"));
    let load = format!("load {}/export URL --table s.t --format csv", mock.url);
    world.run(&load).changed([1, 0, 0]);
    world.run(&load).skipped();
    world.expect(&["1"]);
}

fn a_page_or_a_cut_file_is_no_file(world: &World) {
    let mock = Mock::start(|request| match request.path() {
        "/page.csv" => ok("<!DOCTYPE html>\n<html>\n<p>Sign in</p>\n</html>\n").with("content-type", "text/html"),
        "/cut.csv" => ok("id\n1\n").with("content-length", 100),
        _ => reply(404, "id\n1\n"),
    });
    for (name, part) in [("page", "page"), ("cut", "cannot download"), ("gone", "404")] {
        let ran = world.run(&format!("load {}/{name}.csv?sig=s3cret URL --table s.t ", mock.url)).failed(&[part]);
        assert!(!format!("{ran:?}").contains("s3cret"));
    }
    assert_eq!(world.tables(), [""; 0]);
}
