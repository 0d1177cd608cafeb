//! What differs from one machine to the next: proxies, limits, shells and installed engines.

use std::{
    io::{self, Read, Write},
    net::{TcpListener, TcpStream},
    thread,
};

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

crate::trials![
    an_empty_no_proxy_entry_and_few_open_files_do_no_harm,
    a_cluster_is_reached_through_a_socks_proxy,
    a_missing_podman_is_named,
    bash_completes_commands_and_flags,
];

fn an_empty_no_proxy_entry_and_few_open_files_do_no_harm() {
    let sandbox = Sandbox::new();
    sandbox.run("run --provider bare --keep gates::old").exits(0);
    let run = sandbox.command("run --provider bare --keep --exact plain::passes");
    sandbox.finish(&run.env("HTTPS_PROXY", "http://127.0.0.1:1").env("NO_PROXY", "a,,b,")).exits(0);

    let runner = std::env::current_exe().unwrap();
    let limited = r#"-c 'ulimit -Sn 20; exec "$RUNNER" run --provider bare plain::passes context::apply'"#;
    let run = sandbox.start("/bin/sh".into(), limited).env("RUNNER", runner).env("RUN_FIXTURES", "1");
    sandbox.finish(&run).exits(0).case("plain::passes", "passed", &[]);
}

fn a_cluster_is_reached_through_a_socks_proxy() {
    let sandbox = Sandbox::new();
    let _owner = Sandbox::lend_to(&sandbox);
    let mut kubeconfig: Value = serde_json::from_str(&sandbox.read("kubeconfig")).unwrap();
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    let server = cluster["server"].as_str().unwrap().trim_start_matches("https://").to_owned();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    // No resolver knows a name under .invalid, so only the proxy can reach this server.
    cluster["server"] = json!("https://cluster.invalid");
    cluster["tls-server-name"] = json!("127.0.0.1");
    cluster["proxy-url"] = json!(format!("socks5://{}", proxy.local_addr().unwrap()));
    thread::spawn(move || proxy.incoming().try_for_each(|client| serve_socks(client?, &server)));
    sandbox.write("kubeconfig", &kubeconfig.to_string());
    sandbox.run("run --kubeconfig kubeconfig --exact plain::passes").exits(0).says("1 passed");
}

/// Answers a SOCKS5 request for a host name, and joins the client to `server` whatever it asked for.
fn serve_socks(mut client: TcpStream, server: &str) -> io::Result<()> {
    client.read_exact(&mut [0; 3])?;
    client.write_all(&[5, 0])?;
    let mut request = [0; 5];
    client.read_exact(&mut request)?;
    client.read_exact(&mut vec![0; usize::from(request[4]) + 2])?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
    let server = TcpStream::connect(server)?;
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    Ok(())
}

fn a_missing_podman_is_named() {
    let sandbox = Sandbox::new();
    let run = sandbox.command("run --engine podman --exact plain::passes").env("PATH", &sandbox.path);
    sandbox.finish(&run).exits(3).says("Cannot use Podman: there is no `podman` on PATH");
}

fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::new();
    sandbox.write("completions", &sandbox.run_shipped("completions bash").exits(0).text);
    let complete = r#". ./completions; COMP_WORDS=(kind-e2e "$@"); COMP_CWORD=$#
        $(complete -p kind-e2e | sed 's/.*-F //; s/ .*//') kind-e2e "${@: -1}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    sandbox.write("complete", complete);
    let offers =
        |words: &str| sandbox.finish(&sandbox.start("/bin/bash".into(), &format!("complete {words}"))).text;
    assert_eq!([offers("doc"), offers("run --timeout-s")], ["doctor\n", "--timeout-scale\n"]);
}
