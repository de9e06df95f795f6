//! Servers that others have written.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use ashore_conformance::{Running, World};

use super::{expect_count, project};
use crate::Cases;
use crate::subjects::variable;

pub fn all() -> Cases {
    cases![datasette_is_read_by_cursor_and_by_url, django_is_read_through_oauth_and_throttling,]
}

/// Starts the server that `command` gives for a port, and waits until it listens. Returns it with its URL.
pub fn serve(world: &World, command: impl FnOnce(u16) -> Command) -> (Running, String) {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut command = command(address.port());
    command.current_dir(world.path(""));
    let mut server = world.spawn(command);
    while TcpStream::connect(address).is_err() {
        assert!(!server.has_ended(), "{:#?}", server.wait());
        std::thread::sleep(Duration::from_millis(50));
    }
    (server, format!("http://{address}"))
}

fn tool(name: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(format!("{}/{name}", variable("ASHORE_TEST_API_TOOLS")));
    command.args(arguments);
    command
}

fn datasette_is_read_by_cursor_and_by_url(world: &World) {
    world.app("CREATE TABLE src (id integer PRIMARY KEY); WITH n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 230) INSERT INTO src SELECT id FROM n");
    let (_server, url) =
        serve(world, |port| tool("datasette", &["app.db", "-h", "127.0.0.1", "-p", &port.to_string()]));
    let source = "endpoint: app/src.json, params: {_shape: objects, _size: 50}, records: rows";
    for kind in ["cursor, cursor_path: next, cursor_param: _next", "next_url, next_path: next_url", "link_header"] {
        let world = &world.another();
        project(
            world,
            &url,
            "",
            &format!("{source}, pagination: {{type: {kind}, total_path: filtered_table_rows_count}}"),
        );
        world.run("run").succeeded();
        expect_count(world, 230);
    }
    project(world, &url, "", source);
    super::expect_failure(world, &["more than one page"]);
    world.run(&format!("load {url}/app/src.csv?_stream=on URL --table s.t")).changed([230, 0, 0]);
}

fn django_is_read_through_oauth_and_throttling(world: &World) {
    let script = crate::in_checkout("crates/ashore-cli/tests/api/shop.py");
    let (_server, url) = serve(world, |port| tool("python", &["-B", script.to_str().unwrap(), &port.to_string()]));
    let connection = format!(
        "auth_type: oauth2_client_credentials, token_url: '{url}/o/token/', client_id: c, client_secret: s3cret"
    );
    for (endpoint, kind) in [
        ("pages", "page, total_path: count"),
        ("pages", "page"),
        ("offsets", "offset, total_path: count"),
        ("cursors", "next_url, next_path: next"),
    ] {
        let world = &world.another();
        let source =
            format!("endpoint: {endpoint}/, params: {{limit: 100}}, records: results, pagination: {{type: {kind}}}");
        project(world, &url, &connection, &source);
        world.run("run").succeeded();
        expect_count(world, 230);
    }
    let statuses = std::fs::read_to_string(world.path("statuses")).unwrap();
    assert!(statuses.contains("429") && statuses.contains("401"), "{statuses}");
}
