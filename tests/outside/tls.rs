//! TLS at the listener, with OpenSSL's certificates and curl's handshake.

use nix::sys::signal::Signal;
use tokio::process::Command;

use crate::support::*;

pub const CERTIFICATES: &str = r#"
    new() { name=$1; shift
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=$name -keyout $name.key -out $name.crt "$@"; }
    leaf() { new $1 -CA $2.crt -CAkey $2.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE; }
    new ca; new other; leaf server ca; leaf client ca; leaf stranger other; leaf renewed ca"#;

#[tokio::test]
async fn clients_need_a_certificate_and_the_servers_is_renewed_without_a_restart() {
    let app = App::with_agent(json!({})).await;
    let shell = async |script: &str| {
        run(Command::new("sh")
            .args(["-euc", script])
            .current_dir(&app.directory)
            .env("NO_PROXY", "*"))
        .await
    };
    shell(CERTIFICATES).await.ok();
    app.write(
        "server.toml",
        "tls_cert_file = 'server.crt'\ntls_key_file = 'server.key'\ntls_client_ca_file = 'ca.crt'",
    );
    let server = Server::start(&mut app.cli(&[
        "serve",
        "--config",
        "server.toml",
        "--database-url",
        &app.database.url,
    ]))
    .await;
    let curl = async |flags: &str, path: &str| {
        shell(&format!(
            r#"curl -sS -H "Authorization: Bearer $(cat default.token)" {flags} {}{path}"#,
            server.url
        ))
        .await
    };
    let known = "--cacert ca.crt --cert client.crt --key client.key";
    for version in ["--tls-max 1.2", "--tlsv1.3"] {
        assert_eq!(
            curl(&format!("{known} {version}"), "/api/v1/me")
                .await
                .json()["tenant"],
            "default"
        );
    }
    assert_eq!(
        curl("--cacert ca.crt", "/health/ready").await.json()["status"],
        "ok"
    );
    for path in [
        "/api/v1/me",
        "/",
        "/mcp",
        "/hooks/default/in",
        "/health/../api/v1/me --path-as-is",
    ] {
        assert_says(
            curl("--cacert ca.crt", path).await.ok(),
            &["needs a client certificate"],
        );
    }
    assert_ne!(
        curl(
            "--cacert ca.crt --cert stranger.crt --key stranger.key",
            "/health/ready"
        )
        .await
        .code,
        Some(0)
    );

    app.run("task list").await.fails(1, &["certificate"]);
    app.run("task list --ca-file ca.crt")
        .await
        .fails(1, &["needs a client certificate"]);
    app.run("task list --ca-file ca.crt --client-cert-file client.crt")
        .await
        .fails(2, &["its private key"]);
    let mut runner = app.cli(&["runner", "--agent", "worker", "--", "echo", "1"]);
    runner.envs([
        ("FENCEPOST_CA_FILE", "ca.crt"),
        ("FENCEPOST_CLIENT_CERT_FILE", "client.crt"),
        ("FENCEPOST_CLIENT_KEY_FILE", "client.key"),
    ]);
    let runner = Process::start(&mut runner);
    app.until_state(&app.create(json!({})).await, "succeeded")
        .await;

    shell("cp renewed.crt server.crt").await.ok();
    server.process.signal(Signal::SIGHUP);
    server
        .process
        .until_logged("tls_key_file: it is not the key of the first certificate")
        .await;
    curl(known, "/api/v1/me").await.ok();
    shell("cp renewed.key server.key").await.ok();
    server.process.signal(Signal::SIGHUP);
    server.process.until_logged("reloaded the settings").await;
    assert_says(
        curl(&format!("{known} --verbose"), "/api/v1/me")
            .await
            .stderr,
        &["renewed"],
    );

    shell("cp other.crt ca.crt").await.ok();
    server.process.signal(Signal::SIGHUP);
    runner.until_logged("cannot reach the server").await;

    app.write(
        "server.toml",
        "tls_cert_file = 'server.crt'\ntls_key_file = 'server.key'",
    );
    server.process.signal(Signal::SIGHUP);
    server
        .process
        .until_logged("on or off takes a restart")
        .await;
}
