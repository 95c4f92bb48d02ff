//! Links between hosts are cut, both ways and one way, and the job goes on exactly.
//!
//! Each host is a network namespace. They hang off a bridge in one more, which holds this test's thread and the broker,
//! so the machine's own network is never touched. No namespace has a name, so each vanishes with its last process.

use std::process::Command;
use std::{fs, io, thread};

use nix::libc;
use tranche_testkit::{KafkaOptions, Process, free_port, output_of};

use crate::lab::*;
use crate::queries::{assert_running_totals, running_totals};

const HUB_ADDRESS: &str = "10.77.0.1";

struct Host {
    name: &'static str,
    address: String,
    /// Keeps the namespace alive. The hub has none: the test's thread is in it.
    holder: Option<Process>,
}

impl Host {
    /// Moves the calling thread, and all that it starts from now on, into a new namespace.
    fn hub() -> Self {
        // SAFETY: `unshare` takes no pointer, and with this flag changes only the calling thread's network.
        let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
        assert_eq!(result, 0, "this test needs root: {}", io::Error::last_os_error());
        let hub = Self { name: "broker", address: HUB_ADDRESS.to_owned(), holder: None };
        hub.run("ip link add hub type bridge");
        hub.bring_up("hub");
        hub
    }

    fn join(hub: &Self, name: &'static str, number: u8) -> Self {
        let holder = Process::spawn(Command::new("unshare").args(["--net", "sleep", "infinity"]));
        let namespace_of = |process: &str| fs::read_link(format!("/proc/{process}/ns/net")).unwrap();
        wait_for("a new namespace", || namespace_of(&holder.id().to_string()) != namespace_of("thread-self"));
        hub.run(&format!("ip link add port{number} type veth peer name uplink netns {}", holder.id()));
        hub.run(&format!("ip link set port{number} master hub up"));
        let host = Self { name, address: format!("10.77.0.{number}"), holder: Some(holder) };
        host.bring_up("uplink");
        host
    }

    fn bring_up(&self, link: &str) {
        self.run("ip link set lo up");
        self.run(&format!("ip address add {}/24 dev {link}", self.address));
        self.run(&format!("ip link set {link} up"));
        self.run("nft add table ip cuts");
        self.run("nft add chain ip cuts arriving { type filter hook input priority 0 ; }");
    }

    /// The words that run a command on this host.
    fn launcher(&self) -> Vec<String> {
        let enter = |holder: &Process| ["nsenter".to_owned(), format!("--net=/proc/{}/ns/net", holder.id())];
        self.holder.iter().flat_map(enter).collect()
    }

    fn run(&self, line: &str) -> String {
        let words: Vec<String> = self.launcher().into_iter().chain(line.split(' ').map(str::to_owned)).collect();
        output_of(Command::new(&words[0]).args(&words[1..]))
    }

    fn free_address(&self) -> String {
        format!("{}:{}", self.address, free_port())
    }

    /// Drops packets as they arrive, so that the sender learns nothing.
    fn stop_hearing(&self, sender: &Self) {
        self.run(&format!("nft add rule ip cuts arriving ip saddr {} counter drop", sender.address));
    }

    fn has_dropped_packets(&self) -> bool {
        let rules = self.run("nft list chain ip cuts arriving");
        rules.contains("counter packets") && !rules.contains("counter packets 0 ")
    }

    fn heal(&self) {
        self.run("nft flush chain ip cuts arriving");
    }
}

#[test]
#[ignore = "needs root, iproute2 and nftables: cargo test --test engine network_cuts -- --ignored"]
fn a_job_goes_on_exactly_while_links_between_its_hosts_are_cut() {
    thread::spawn(cut_each_link).join().unwrap();
}

fn cut_each_link() {
    let hub = Host::hub();
    let [master, a, b] =
        [("driver", 2), ("executor a", 3), ("executor b", 4)].map(|(name, n)| Host::join(&hub, name, n));
    let kafka = Kafka::start(KafkaOptions { hosts: vec![HUB_ADDRESS.into()], ..KafkaOptions::default() });
    let (topic, output) = (kafka.topic(6), kafka.topic(1));
    let mut job = running_totals(Job::on(&kafka, &topic)).writing(&output).impatient();
    job.change(json!({"interval": "100ms", "kafka": {"socket.timeout.ms": "5000"}}));
    job.variables.insert("TRANCHE_TOKEN", "the-t0ken".into());
    job.driver_addresses = [master.free_address(), master.free_address()];

    job.change(json!({"sink": {"kafka": {"delivery.timeout.ms": "5000"}}}));
    let feeder = Feeder::start(&kafka, &topic);
    job.launcher = master.launcher();
    let mut driver = job.driver(0, &["--http", &master.free_address()]);
    let mut cuts = 0;
    for (near, far) in [(&master, &a), (&a, &hub), (&a, &b)] {
        for directions in [&[(near, far), (far, near)][..], &[(near, far)], &[(far, near)]] {
            // New executors each time, because one that was set aside would not feel the cut.
            cuts += 1;
            let ids = [format!("a{cuts}"), format!("b{cuts}")];
            let _executors = [(&a, &ids[0]), (&b, &ids[1])].map(|(host, id)| {
                job.launcher = host.launcher();
                job.executor(id, &["--listen", &host.free_address()])
            });
            driver.wait_for("both executors to work", |_| {
                let lanes = job.batches().pop().map(|batch| batch["lanes"].as_array().unwrap().clone());
                ids.iter().all(|id| lanes.iter().flatten().any(|lane| lane["executor"] == *id && lane["stage"] == 1))
            });

            let batches_before = job.batches().len();
            directions.iter().for_each(|(sender, receiver)| receiver.stop_hearing(sender));
            job.advance(&mut driver);
            assert!(directions.iter().any(|(_, receiver)| receiver.has_dropped_packets()), "the cut dropped nothing");
            let attempts = job.batches().split_off(batches_before).into_iter();
            let longest = attempts.clone().map(|batch| batch["duration_ms"].as_f64().unwrap()).fold(0.0, f64::max);
            let given_up = attempts
                .flat_map(|batch| batch["lanes"].as_array().unwrap().clone())
                .filter(|lane| lane["end"] != "done");
            let cut: Vec<String> =
                directions.iter().map(|(from, to)| format!("{} to {}", from.name, to.name)).collect();
            println!(
                "cut {}: the longest batch took {:.1} s, {} attempts given up",
                cut.join(" and "),
                longest / 1000.0,
                given_up.count()
            );

            // What was stuck in the network arrives now, late.
            directions.iter().for_each(|(_, receiver)| receiver.heal());
            driver.wait_for_status("both executors to be back", |status| {
                status["executors"].as_array().unwrap().len() == 2
            });
            job.advance(&mut driver);
        }
    }

    let sent = feeder.finish();
    job.launcher = b.launcher();
    let _executor = job.executor("last", &["--listen", &b.free_address()]);
    driver.wait_for("all of the input", |_| job.total("input_rows") >= sent);
    assert_running_totals(&rows_in(&kafka, &output), sent);
    println!("{cuts} cuts, {sent} records: every total is exact");
}
