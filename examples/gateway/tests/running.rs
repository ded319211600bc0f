//! The program, as a user runs and ends it.

use rustix::process::{Pid, Signal, kill_process};
use std::process::{Child, Command, Stdio};
use testkit::{A_MOMENT, eventually};

fn start(parts: &str, arguments: &[&str]) -> Child {
    let mut command = Command::new(env!("CARGO_BIN_EXE_gateway"));
    command
        .args(["--parts", parts])
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

#[track_caller]
fn assert_ends(gateway: Child, code: i32, saying: &str) {
    let output = gateway.wait_with_output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(
        output.status.code() == Some(code) && text.contains(saying),
        "{}: {text}",
        output.status
    );
}

/// Once it has had time to send.
fn peer_of(gateway: &Child) -> Pid {
    let children =
        || std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", gateway.id())).unwrap();
    eventually(|| !children().is_empty());
    std::thread::sleep(5 * A_MOMENT);
    Pid::from_raw(children().trim().parse().unwrap()).unwrap()
}

#[test]
fn files_of_any_length_come_back_whole() {
    for (len, packets) in [(0, 0), (1, 1), (300_001, 201)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, Vec::from_iter((0..len).map(|at| (at % 251) as u8))).unwrap();
        for parts in ["five", "usual"] {
            assert_ends(
                start(parts, &[file.path().to_str().unwrap()]),
                0,
                &format!("\n{packets} packets and {len} bytes verified"),
            );
        }
    }
    assert_ends(start("five", &["/"]), 1, "not a regular file");
}

#[test]
fn the_largest_packets_wait_for_the_budget() {
    assert_ends(
        start("five", &["--size=60000", "--seconds=0.001"]),
        0,
        "verified in order",
    );
}

#[test]
fn an_interrupt_ends_it_with_a_report() {
    for parts in ["five", "usual"] {
        let gateway = start(parts, &["--size=64", "--seconds=600"]);
        peer_of(&gateway);
        kill_process(Pid::from_child(&gateway), Signal::INT).unwrap();
        assert_ends(gateway, 0, "verified in order");
    }
}

#[test]
fn a_killed_peer_ends_it_with_the_cause() {
    for parts in ["five", "usual"] {
        let gateway = start(parts, &["--size=64", "--seconds=600"]);
        kill_process(peer_of(&gateway), Signal::KILL).unwrap();
        assert_ends(gateway, 1, "the peer ended early, with signal: 9");
    }
}
