//! Tells from an engine's message whether a failed pull is worth a retry. No engine gives the registry's status in another way.

/// As Docker, Podman, containerd and the kubelet word a rate limit, a failing registry and a broken connection. Each has
/// a space, so that none can be part of an image's name.
const TRANSIENT_PHRASES: [&str; 19] = [
    "toomanyrequests: ",
    "too many requests",
    "qps exceeded",
    "internal server error",
    "bad gateway",
    "service unavailable",
    "unexpected http status: 5",
    "gateway time",
    "i/o timeout",
    "handshake timeout",
    "timeout exceeded",
    "deadline exceeded",
    "unexpected eof",
    ": eof",
    "short read",
    "connection re",
    "stream error",
    "temporary failure",
    "server misbehaving",
];

pub fn is_transient(message: &str) -> bool {
    let message = message.to_lowercase();
    TRANSIENT_PHRASES.iter().any(|phrase| message.contains(phrase))
}

#[cfg(test)]
mod tests {
    use super::is_transient;

    #[test]
    fn an_outage_is_transient_and_a_wrong_name_does_not() {
        for message in [
            "toomanyrequests: You have reached your pull rate limit",
            "received unexpected HTTP status: 503 Service Unavailable",
            "read tcp 10.0.0.2:4012->10.0.0.9:443: read: connection reset by peer",
        ] {
            assert!(is_transient(message), "{message}");
        }
        for message in ["geoff/timeout:503: manifest unknown", "pull access denied for app", "no such host"] {
            assert!(!is_transient(message), "{message}");
        }
    }
}
