//! `cargo xtask tap-bridge`: runs `ping` and `iperf3` between network namespaces, through the `tap_bridge`
//! example, through socat, and through a veth pair.

use crate::cargo;
use anyhow::{Context, Result, bail};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;
use xshell::{Shell, cmd};

const TARGET: f64 = 10.0;
const DEVICE: &str = "vnet0";

#[derive(clap::Args)]
pub struct Arguments {
    /// For each run of iperf3.
    #[arg(long, default_value_t = 5)]
    seconds: u32,
}

/// Namespaces with no name, which last as long as the processes in them. Those end with this one, however it
/// ends, so nothing is left to remove.
struct Network<'a> {
    shell: &'a Shell,
    /// The first three each hold a namespace.
    processes: Vec<Child>,
}

fn address(host: usize) -> String {
    format!("10.213.0.{}", host + 1)
}

/// For what a process that has just started is about to do.
fn soon<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> Result<T> {
    let found =
        (0..250).find_map(|_| attempt().or_else(|| (sleep(Duration::from_millis(20)), None).1));
    found.with_context(|| format!("{what} did not happen"))
}

impl<'a> Network<'a> {
    fn new(shell: &'a Shell) -> Result<Self> {
        cmd!(shell, "unshare --net true")
            .quiet()
            .run()
            .context("network namespaces need root")?;
        let mut network = Self {
            shell,
            processes: Vec::new(),
        };
        let own = std::fs::read_link("/proc/self/ns/net")?;
        for host in 0..3 {
            network.start(&["unshare", "--net", "sleep", "infinity"])?;
            let namespace = format!("/proc/{}/ns/net", network.pid(host));
            soon("a new namespace", || {
                std::fs::read_link(&namespace)
                    .ok()
                    .filter(|new| *new != own)
            })?;
        }
        Ok(network)
    }

    fn pid(&self, host: usize) -> String {
        self.processes[host].id().to_string()
    }

    fn start(&mut self, command: &[&str]) -> Result<()> {
        let child = Command::new("setpriv")
            .arg("--pdeathsig=KILL")
            .args(command)
            .stdout(Stdio::null())
            .spawn()?;
        self.processes.push(child);
        Ok(())
    }

    fn start_on(&mut self, host: usize, command: &[&str]) -> Result<()> {
        self.start(&[&["nsenter", "--net", "--target", &self.pid(host)], command].concat())
    }

    fn run_on(&self, host: usize, command: &str) -> Result<String> {
        let (pid, words) = (self.pid(host), command.split(' '));
        Ok(cmd!(self.shell, "nsenter --net --target {pid} {words...}")
            .ignore_stderr()
            .read()?)
    }

    /// Pings each from the first, and returns a row of the table with the Gbit/s to the second.
    fn measure(mut self, name: &str, hosts: usize, seconds: u32) -> Result<f64> {
        for host in 0..hosts {
            let add = format!("ip address add {}/24 dev {DEVICE}", address(host));
            soon("a new device", || self.run_on(host, &add).ok())?;
            self.run_on(host, &format!("ip link set {DEVICE} up"))?;
        }
        let mut summary = String::new();
        for host in (1..hosts).rev() {
            soon("an answer to ping", || {
                self.run_on(0, &format!("ping -c 1 -W 0.1 {}", address(host)))
                    .ok()
            })?;
            summary = self.run_on(0, &format!("ping -q -c 200 -i 0.002 {}", address(host)))?;
            if !summary.contains(" 0% packet loss") {
                bail!("{name} lost packets: {summary}");
            }
        }
        let ping: f64 = summary
            .rsplit('/')
            .nth(2)
            .context("ping gave no times")?
            .parse()?;
        self.start_on(1, &["iperf3", "--server", "--one-off"])?;
        soon("iperf3's listening", || {
            self.run_on(1, "ss --no-header --tcp --listening")
                .ok()
                .filter(|sockets| !sockets.is_empty())
        })?;
        let report = self.run_on(
            0,
            &format!("iperf3 --json --time {seconds} --client {}", address(1)),
        )?;
        let report: serde_json::Value = serde_json::from_str(&report)?;
        let rate = report["end"]["sum_received"]["bits_per_second"].as_f64();
        let rate = rate.with_context(|| format!("iperf3 failed: {}", report["error"]))? / 1e9;
        println!("| {name} | {rate:.2} Gbit/s | {:.0} µs |", ping * 1e3);
        Ok(rate)
    }
}

impl Drop for Network<'_> {
    fn drop(&mut self) {
        for process in self.processes.iter_mut().rev() {
            let _ = (process.kill(), process.wait());
        }
    }
}

pub fn run(shell: &Shell, &Arguments { seconds }: &Arguments) -> Result<()> {
    cmd!(shell, "which ip ping iperf3 socat")
        .read()
        .context("install iproute2, iputils-ping, iperf3 and socat")?;
    let built = cargo::executables(cmd!(
        shell,
        "cargo build --release --package vnet-ldc --example tap_bridge"
    ))?;
    let bridge = built[0].to_string_lossy();
    let directory = tempfile::tempdir()?;
    let paths =
        ["a", "b", "c", "socat"].map(|name| directory.path().join(name).display().to_string());
    let await_listener = |path: &str| {
        soon("listening", || {
            Path::new(path)
                .exists()
                .then(|| sleep(Duration::from_millis(50)))
        })
    };
    println!("| Link | iperf3 | ping |\n|---|---|---|");

    let mut network = Network::new(shell)?;
    for host in 0..3 {
        let arguments = paths[..=host].iter().rev().map(String::as_str);
        network.start_on(
            host,
            &Vec::from_iter([&*bridge].into_iter().chain(arguments)),
        )?;
        await_listener(&paths[host])?;
    }
    let ours = network.measure("tap_bridge", 3, seconds)?;

    let mut network = Network::new(shell)?;
    let tap = format!("TUN,tun-type=tap,iff-no-pi,tun-name={DEVICE}");
    for (host, role) in ["LISTEN", "CONNECT"].into_iter().enumerate() {
        // Type 5 keeps each frame a packet. Errors of a device that is still down are not fatal.
        network.start_on(
            host,
            &[
                "socat",
                "-s",
                "-lf/dev/null",
                &format!("UNIX-{role}:{},type=5", paths[3]),
                &tap,
            ],
        )?;
        if host == 0 {
            await_listener(&paths[3])?;
        }
    }
    let socat = network.measure("socat", 2, seconds)?;

    let network = Network::new(shell)?;
    network.run_on(
        0,
        &format!(
            "ip link add {DEVICE} type veth peer name {DEVICE} netns {}",
            network.pid(1)
        ),
    )?;
    network.measure("veth, the limit", 2, seconds)?;

    let result = if ours >= TARGET * socat {
        "met"
    } else {
        "missed"
    };
    println!(
        "\n{:.1}x socat. The target of {TARGET}x is {result}.",
        ours / socat
    );
    Ok(())
}
