//! GitHub's two addresses. One that is left out follows from the other, so that an enterprise's token never goes to
//! github.com.

use url::Url;

const ENTERPRISE_API_PATH: &str = "/api/v3";

/// Neither has a slash at the end.
#[derive(Debug, Clone)]
pub struct Site {
    pub url: String,
    pub api_url: String,
}

impl Site {
    pub fn new(url: Option<&str>, api_url: Option<&str>) -> Result<Self, String> {
        let url = url.map(|text| parse("github_url", text, "https://github.com")).transpose()?;
        let api_url = api_url.map(|text| parse("github_api_url", text, "https://api.github.com")).transpose()?;
        Ok(match (url, api_url) {
            (None, None) => Self { url: "https://github.com".into(), api_url: "https://api.github.com".into() },
            (Some(url), None) => Self { url: trimmed(&url), api_url: api_of(&url) },
            (None, Some(api_url)) => Self { url: site_of(&api_url), api_url: trimmed(&api_url) },
            (Some(url), Some(api_url)) => Self { url: trimmed(&url), api_url: trimmed(&api_url) },
        })
    }
}

fn parse(key: &str, text: &str, example: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let variable = key.to_uppercase();
    url.ok_or_else(|| format!("TOWLINE_{variable} ({key} in settings.toml) is {text:?}: give a URL such as {example}"))
}

fn trimmed(url: &Url) -> String {
    url.as_str().trim_end_matches('/').into()
}

/// GitHub runs these itself, each with its API at `api.HOST`. Any other host is an Enterprise Server.
fn is_cloud(host: &str) -> bool {
    host == "github.com" || host.ends_with(".ghe.com")
}

fn api_of(url: &Url) -> String {
    match url.host_str().map(|host| if host == "www.github.com" { "github.com" } else { host }) {
        Some(host) if is_cloud(host) => format!("https://api.{host}"),
        _ => trimmed(url) + ENTERPRISE_API_PATH,
    }
}

fn site_of(api_url: &Url) -> String {
    match api_url.host_str().and_then(|host| host.strip_prefix("api.")) {
        Some(host) if is_cloud(host) => format!("https://{host}"),
        _ => match trimmed(api_url).strip_suffix(ENTERPRISE_API_PATH) {
            Some(url) => url.into(),
            None => api_url.origin().ascii_serialization(),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(url: Option<&str>, api_url: Option<&str>) -> [String; 2] {
        Site::new(url, api_url).map(|site| [site.url, site.api_url]).unwrap()
    }

    #[test]
    fn each_address_follows_from_the_other() {
        for both @ [url, api_url] in [
            ["https://github.com", "https://api.github.com"],
            ["https://acme.ghe.com", "https://api.acme.ghe.com"],
            ["https://git.acme.test", "https://git.acme.test/api/v3"],
            ["https://github.com.acme.test", "https://github.com.acme.test/api/v3"],
            ["https://api.acme.test", "https://api.acme.test/api/v3"],
            ["http://10.0.0.5:8080/git", "http://10.0.0.5:8080/git/api/v3"],
        ] {
            assert_eq!(addresses(Some(url), None), both);
            assert_eq!(addresses(None, Some(&format!(" {api_url}/\r\n"))), both);
        }
        assert_eq!(addresses(Some("HTTPS://WWW.GitHub.com/"), None)[1], "https://api.github.com");
        assert_eq!(addresses(None, Some("https://proxy.test/rest"))[0], "https://proxy.test");
        assert_eq!(addresses(Some("https://a.test"), Some("https://b.test")), ["https://a.test", "https://b.test"]);
        assert!(Site::new(Some("git.acme.test:443"), None).unwrap_err().contains("TOWLINE_GITHUB_URL"));
    }
}
