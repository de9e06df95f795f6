//! Gitea, which caps its pages and has their links and totals in headers.

use std::process::Command;

use ashore_conformance::World;

use crate::Cases;
use crate::subjects::{python, variable};

pub fn all() -> Cases {
    cases![gitea_is_read_by_its_headers,]
}

const SETTINGS: &str = "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[database]\nDB_TYPE = sqlite3
[security]\nINSTALL_LOCK = true
[api]\nMAX_RESPONSE_ITEMS = 5
[cron.update_checker]\nENABLED = false
[picture]\nDISABLE_GRAVATAR = true
[server]\nHTTP_ADDR = 127.0.0.1\nOFFLINE_MODE = true\nDISABLE_SSH = true\n";

fn gitea_is_read_by_its_headers(world: &World) {
    let gitea = |arguments: &str| {
        let mut command = Command::new(variable("ASHORE_TEST_GITEA"));
        command
            .args(arguments.split(' '))
            .arg("--config")
            .arg(world.path("app.ini"))
            .env("GITEA_WORK_DIR", world.path("gitea"));
        command
    };
    let (_server, url) = super::real_apis::serve(world, |port| {
        world.write("app.ini", format!("{SETTINGS}HTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n"));
        gitea("web")
    });
    let user = "admin user create --username u --password s3cret-s3cret --email u@example.com --admin --must-change-password=false";
    world.spawn(gitea(user)).wait().succeeded();
    python(
        world,
        &format!(
            "
import requests
def post(path, **body):
    requests.post('{url}/api/v1/' + path, json=body, auth=('u', 's3cret-s3cret')).raise_for_status()
for name in 'ab':
    post('user/repos', name=name)
    for n in range(12):
        post(f'repos/u/{{name}}/issues', title=f'{{name}}{{n}}', assignees=['u'])"
        ),
    );
    for kind in ["link_header", "page"] {
        let world = &world.another();
        let pagination = format!("pagination: {{type: {kind}, total_path: 'header:X-Total-Count'}}");
        let source = format!(
            "endpoint: 'repos/u/{{{{ row.name }}}}/issues', params: {{limit: 100}}, {pagination}, for_each: {{endpoint: user/repos, {pagination}}}"
        );
        let model =
            format!("t: {{source: {{{source}}}, target: {{write_mode: upsert, keys: id, child_tables: true}}}}");
        super::models(
            world,
            &format!("{url}/api/v1"),
            "auth_type: basic, username: u, password: s3cret-s3cret",
            &model,
        );
        world.run("run").succeeded();
        super::expect_count(world, 24);
        world.expect_query("SELECT login, count(*) FROM {t__assignees} GROUP BY login", &["u|24"]);
    }
}
