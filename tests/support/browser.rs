//! Headless Chromium, driven through ChromeDriver.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use fantoccini::elements::Element;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};

/// Ample on a machine that runs the other tests too.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Browser {
    pub client: Client,
    driver: Driver,
}

struct Driver(Child, tempfile::TempDir);

impl Drop for Browser {
    fn drop(&mut self) {
        self.signal("KILL");
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Browser {
    pub async fn start() -> Self {
        let (home, mut command) = (tempfile::tempdir().unwrap(), Command::new("chromedriver"));
        command
            .arg("--port=0")
            .env("TMPDIR", home.path())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let process = command.spawn().expect("`chromedriver` is missing");
        let mut driver = Driver(process, home);
        let lines = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let mut ports = lines.filter_map(|line| {
            line.split_once("successfully on port ")?.1.trim_end_matches('.').parse::<u16>().ok()
        });
        let address = format!("http://127.0.0.1:{}", ports.next().unwrap());
        let mut arguments = vec![
            "--headless",
            "--window-size=1500,900",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-proxy-server",
        ];
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::uid(&driver.1.path().metadata().unwrap()) == 0 {
            arguments.push("--no-sandbox");
        }
        let options = [("goog:chromeOptions".to_owned(), json!({ "args": arguments }))];
        let mut builder = ClientBuilder::new(HttpConnector::new());
        let client = builder.capabilities(options.into_iter().collect()).connect(&address).await;
        Self { client: client.unwrap(), driver }
    }

    /// Signals the driver's process group, which holds the browser too.
    pub fn signal(&self, name: &str) {
        _ = Command::new("sh")
            .args(["-c", &format!("kill -{name} -{}", self.driver.0.id())])
            .status();
    }

    pub async fn open(url: &str) -> Self {
        let browser = Self::start().await;
        browser.client.goto(url).await.unwrap();
        browser
    }

    /// Runs the body of a function, and awaits what it returns.
    pub async fn run(&self, script: &str, arguments: &[Value]) -> Value {
        self.client.execute(script, arguments.to_vec()).await.unwrap()
    }

    /// Waits for a visible element that matches `css` and holds `text`.
    pub async fn see(&self, css: &str, text: &str) -> Element {
        let start = Instant::now();
        loop {
            for element in self.client.find_all(Locator::Css(css)).await.unwrap() {
                let is_shown = element.is_displayed().await.unwrap_or(false);
                if is_shown && element.text().await.is_ok_and(|shown| shown.contains(text)) {
                    return element;
                }
            }
            if start.elapsed() > PATIENCE {
                let page = self.run("return document.body.innerText", &[]).await;
                panic!("no `{css}` holds `{text}` in: {page}");
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    pub async fn click(&self, css: &str, text: &str) {
        // The page may draw the element again between the search and the click.
        while let Err(error) = self.see(css, text).await.click().await {
            assert!(error.is_stale_element_reference(), "{error}");
        }
    }

    pub async fn type_in(&self, css: &str, keys: &str) {
        self.see(css, "").await.send_keys(keys).await.unwrap();
    }

    pub async fn count(&self, css: &str) -> usize {
        self.client.find_all(Locator::Css(css)).await.unwrap().len()
    }

    /// Saves a screenshot in the folder that `JIANMU_SCREENSHOTS` names, if it is set.
    pub async fn photograph(&self, name: &str) {
        if let Some(folder) = std::env::var_os("JIANMU_SCREENSHOTS") {
            let path = std::path::Path::new(&folder).join(name).with_extension("png");
            std::fs::write(path, self.client.screenshot().await.unwrap()).unwrap();
        }
    }
}
