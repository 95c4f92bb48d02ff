//! The page, in a real browser. Needs Debian's `chromium`, `chromium-driver`, `libnss3-tools` and `openssl`.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use reqwest::Method;
use tranche_testkit::{Certificates, Process, Scratch, free_port, output_of, wait_for_some};

use crate::event_time::{counting_minutes, events};
use crate::lab::*;

/// One window, steered over WebDriver.
struct Browser {
    address: String,
    session: String,
    _driver: Process,
    _profile: Scratch,
}

impl Browser {
    fn open(url: &str) -> Self {
        Self::with_home(url, Scratch::new("browser"))
    }

    /// It trusts the set's authority, and offers its client certificate.
    fn holding(url: &str, certificates: &Certificates) -> Self {
        let home = Scratch::new("browser");
        let script = "mkdir -p .pki/nssdb && certutil -d sql:.pki/nssdb -N --empty-password \
                      && certutil -d sql:.pki/nssdb -A -n authority -t C,, -i \"$0\" \
                      && openssl pkcs12 -export -in \"$1\" -inkey \"$2\" -out client.p12 -passout pass: \
                      && pk12util -d sql:.pki/nssdb -i client.p12 -W ''";
        let Certificates { ca, client_cert, client_key, .. } = certificates;
        output_of(Command::new("sh").current_dir(home.path()).args(["-c", script]).args([ca, client_cert, client_key]));
        Self::with_home(url, home)
    }

    fn with_home(url: &str, profile: Scratch) -> Self {
        let port = free_port();
        let version = Command::new("chromedriver").arg("--version").output();
        version.expect("the page's tests need chromedriver: install chromium and chromium-driver");
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).env("HOME", profile.path()).env("TZ", "Asia/Kathmandu");
        let driver = Process::spawn(driver.stdout(Stdio::null()));
        let address = format!("127.0.0.1:{port}");
        wait_for("chromedriver", || TcpStream::connect(&address).is_ok());
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP rebound.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &format!("--user-data-dir={}", profile.path().display()),
        ];
        let any_certificate = json!({"*,*": {"setting": {"filters": [{}]}}});
        let preferences = json!({"profile.content_settings.exceptions.auto_select_certificate": any_certificate});
        let wishes = json!({"goog:chromeOptions": {"args": flags, "prefs": preferences}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let started = post(&address, "/session", &json!({"capabilities": {"alwaysMatch": wishes}}));
        let session = format!("/session/{}", started["sessionId"].as_str().unwrap());
        let browser = Self { address, session, _driver: driver, _profile: profile };
        browser.send("/url", json!({"url": url}));
        browser
    }

    fn send(&self, command: &str, body: Value) -> Value {
        post(&self.address, &format!("{}{command}", self.session), &body)
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    fn count(&self, selector: &str) -> i64 {
        number(&self.evaluate(&format!("document.querySelectorAll('{selector}').length")))
    }

    fn type_into(&self, selector: &str, text: &str) {
        let found = self.send("/element", json!({"using": "css selector", "value": selector}));
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.send(&format!("/element/{id}/value"), json!({"text": text}));
    }

    /// All that a reader sees, once it includes `phrase`.
    fn text_with(&self, phrase: &str) -> String {
        let text = || self.evaluate("document.body.innerText").as_str().map(str::to_owned);
        wait_for_some(&format!("the page to show {phrase:?}"), || text().filter(|text| text.contains(phrase)))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = request(Method::DELETE, &self.address, &self.session, &json!({}));
    }
}

fn post(address: &str, path: &str, body: &Value) -> Value {
    let mut reply = request(Method::POST, address, path, body).unwrap();
    assert!(reply["value"].get("error").is_none(), "{reply}");
    reply["value"].take()
}

/// chromedriver speaks only HTTP/1.1.
fn request(method: Method, address: &str, path: &str, body: &Value) -> reqwest::Result<Value> {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let sent =
        async { client.request(method, format!("http://{address}{path}")).json(body).send().await?.json().await };
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(sent)
}

#[test]
fn the_page_shows_a_job_of_a_thousand_partitions_and_users_text_as_text() {
    const MARKUP: &str = "<img src=x>";
    // A broker of its own, so that no other test waits for a thousand partitions.
    let kafka = Kafka::start(Default::default());
    let topic = kafka.topic(1000);
    kafka.send_to(&topic, 987, [json!({"id": 1}).to_string(), json!({"id": MARKUP}).to_string()]);
    let job = Job::on(&kafka, &topic).discarding().with_source(json!({"on_bad_record": "skip"}));
    let driver = job.driver(0, &[]).ready();
    let browser = Browser::open(&format!("http://{}/", driver.http));
    browser.text_with("No executor is attached");

    let _executor = job.executor(MARKUP, &[]);
    browser.text_with("Lanes of batch 1");
    let text = browser.text_with(&format!("{topic}/987 @ 1"));
    assert!(text.contains(&job.name) && text.contains("of 1,000") && text.contains(MARKUP), "{text}");
    assert_eq!([browser.count("img"), browser.count("svg .line"), browser.count(".attempt.done")], [0, 3, 1]);
    assert!(browser.count("#partitions tr") < 20);
    browser.type_into("#filter", "/987");
    assert_eq!(browser.count("#partitions tr"), 2);

    let foreign = "performance.getEntriesByType('resource').filter(file => !file.name.startsWith(location.origin))";
    assert_eq!(browser.evaluate(foreign), json!([]));
    assert_eq!(browser.send("/se/log", json!({"type": "browser"})), json!([]));
    drop(driver);
    let text = browser.text_with("does not answer. Last contact was at");
    assert!(!text.to_lowercase().contains("failed to fetch"), "{text}");
}

#[test]
fn the_page_shows_each_output() {
    let output = json!({"sql": "SELECT id FROM t", "type": "discard"});
    let job = Job::reading(&topic_of(1, 3)).with_outputs(json!({"archive": output, "totals": output}));
    let running = job.start(&[]).ready();
    let browser = Browser::open(&format!("http://{}/", running.http));
    assert!(browser.text_with("archive").contains("totals"));
    assert_eq!(browser.count("#outputs tr"), 3);
}

#[test]
fn the_page_asks_for_the_token() {
    const ENTER: &str = "\u{e007}";
    let mut job = Job::reading(&topic_of(1, 1)).discarding();
    job.variables.insert("TRANCHE_TOKEN", "sésame".to_owned());
    let running = job.start(&[]).ready();
    let browser = Browser::open(&format!("http://{}/", running.http));
    assert!(!browser.text_with("needs its token").contains(&job.name));
    browser.type_into("#token", &format!("guess{ENTER}"));
    browser.text_with("That is not the token");
    browser.type_into("#token", &format!("sésame{ENTER}"));
    browser.text_with(&job.name);

    browser.evaluate("sessionStorage.setItem('token', 'revoked')");
    let text = browser.text_with("That is not the token");
    assert!(!text.contains("Lag") && !text.contains(&job.name), "{text}");
}

#[test]
fn the_headline_tells_health_from_trouble() {
    let topic = kafka().topic(2);
    let job = counting_minutes(Job::reading(&topic)).with_source(json!({"idle_after": "1h"})).discarding();
    let running = job.start(&[]).ready();
    let browser = Browser::open(&format!("http://{}/", running.http));
    let shows = |words: &str, tone: &str| {
        browser.text_with(words);
        assert_eq!(browser.count(&format!("#health.{tone}")), 1, "{words}");
    };
    shows("keeping up", "good");
    kafka().send_to(&topic, 0, events([0, 600_000]));
    shows(&format!("windows are held by topic {topic} partition 1"), "warning");
    browser.text_with(&format!("held by {topic}/1"));
    kafka().send_to(&topic, 1, events([600_000]));
    shows("keeping up", "good");
    kafka().send_to(&topic, 1, events([0]));
    shows("dropping 25% as late", "warning");
    drop(running);

    let job = Job::reading(&topic_of(1, 600)).discarding().with(json!({"rate": {"max_per_partition": 2}}));
    let running = job.start(&[]).ready();
    browser.send("/url", json!({"url": format!("http://{}/", running.http)}));
    shows("minutes left", "busy");
    let _feeder = Feeder::start(kafka(), &job.topic);
    shows("falling behind", "warning");
    browser.text_with("Input, 2 rows a second");
}

#[test]
fn the_timeline_finds_a_long_past_wait_and_can_be_read_on_a_phone() {
    let kafka = Kafka::start(Default::default());
    let topic = kafka.topic(200);
    kafka.send(&topic, numbered(0..60));
    let job = Job::on(&kafka, &topic).discarding().with_cap(1);
    let id = "tranche-executor-7d9f8c6b54-production-eu-west-1-x2k4p";
    let (mut driver, stuck) = (job.driver(0, &[]), job.executor("stuck", &[]));
    driver.wait_for("a batch", |_| !job.batches().is_empty());
    stuck.signal(Signal::SIGSTOP);
    kafka.send(&topic, numbered(60..100));
    driver.wait_for_status("a lane to hang", |status| status["executors"][0]["running_lanes"] == 1);
    drop(stuck);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let _executor = job.executor(id, &[]);
    driver.wait_for("all of the input", |_| job.total("input_rows") == 100);

    let browser = Browser::open(&format!("http://{}/", driver.http));
    let phone = json!({"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": true});
    browser.send("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": phone}));
    browser.text_with("Lanes of batch 100");
    browser.evaluate("document.getElementById('slowest').click()");
    let text = browser.text_with("waiting for an executor");
    assert!(text.contains("fetch ") && text.contains("lost after"), "{text}");
    assert!(number(&browser.evaluate("document.querySelector('.track').clientWidth")) > 300);
    let is_cut = "[...document.querySelectorAll('.lane span')].some(label => label.scrollWidth > label.clientWidth)";
    assert_eq!(browser.evaluate(&format!("[{is_cut}, document.documentElement.scrollWidth]")), json!([false, 390]));
    let fault = &driver.wait_for_status("a fault", |status| status["faults"][0].is_object())["faults"][0];
    browser.text_with(&format!("{} UTC", &fault["time"].as_str().unwrap()[11..19]));
}

#[test]
fn a_standby_shows_no_figures_and_another_sites_name_gets_none() {
    let job = Job::reading(&kafka().topic(1));
    let (active, standby) = (job.driver(0, &[]).ready(), job.driver(1, &[]));
    wait_for("the standby's port", || standby.get("/healthz").is_some());
    let browser = Browser::open(&format!("http://{}/", standby.http));
    assert!(!browser.text_with("Standing by").contains("Lag"));

    let rebound = active.http.replace("127.0.0.1", "rebound.test");
    for path in ["", "api/v1/status", "metrics"] {
        browser.send("/url", json!({"url": format!("http://{rebound}/{path}")}));
        assert!(!browser.text_with("Host is not the listener's").contains(&job.name));
    }
}

#[test]
fn the_page_works_over_mutual_tls() {
    let (job, certificates) = (Job::reading(&topic_of(1, 1)).discarding(), Certificates::generate());
    let Certificates { ca, server_cert, server_key, .. } = &certificates;
    let [ca, certificate, key] = [ca, server_cert, server_key].map(|path| path.to_str().unwrap());
    let running = job.start(&["--tls-ca", ca, "--tls-cert", certificate, "--tls-key", key]).ready();
    let browser = Browser::holding(&format!("https://{}/", running.http), &certificates);
    assert!(browser.text_with("Lanes of batch 1").contains(&job.name));
    browser.send("/url", json!({"url": format!("http://{}/", running.http)}));
    assert!(!browser.text_with("with a client certificate").contains(&job.name));
}
