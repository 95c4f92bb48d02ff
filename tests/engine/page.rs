//! The page, in a real browser. Needs `chromium` and `chromedriver`, which Debian packs as `chromium-driver`.

use std::net::TcpStream;
use std::process::{Command, Stdio};

use reqwest::Method;
use tranche_testkit::{Process, Scratch, free_port, wait_for_some};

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
        let (port, profile) = (free_port(), Scratch::new("browser"));
        let version = Command::new("chromedriver").arg("--version").output();
        version.expect("the page's tests need chromedriver: install chromium and chromium-driver");
        let driver = Process::spawn(Command::new("chromedriver").arg(format!("--port={port}")).stdout(Stdio::null()));
        let address = format!("127.0.0.1:{port}");
        wait_for("chromedriver", || TcpStream::connect(&address).is_ok());
        let flags = [
            "--headless",
            "--no-sandbox",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &format!("--user-data-dir={}", profile.path().display()),
        ];
        let wishes = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "SEVERE"}});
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
    browser.text_with("does not answer");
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
}
