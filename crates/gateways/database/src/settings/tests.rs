use super::*;
use crate::{Database, url};

fn settings(url: &str, variables: &[(&str, &str)]) -> Settings {
    let variable = |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
    Settings::new(url::parse(url).unwrap(), variable).unwrap()
}

#[test]
fn a_url_is_read_as_libpq_reads_it() {
    for (url, expected) in [
        ("postgres://u:p@h/d", "u p h:5432 d"),
        (" postgresql://u:p@h:1/d \n", "u p h:1 d"),
        ("postgres://u@h", "u - h:5432 u"),
        ("postgres://a%40b:%2F%3F%20%C3%A9+#:@x@h/d%20b", "a@b /? é+#:@x h:5432 d b"),
        ("postgres://u@[::1]:7/d", "u - [::1]:7 d"),
        ("postgres://u@/d?host=/run/pg&port=7", "u - /run/pg/.s.PGSQL.7 d"),
        ("postgres://u@%2Frun%2Fpg/d", "u - /run/pg/.s.PGSQL.5432 d"),
        ("postgres://h?user=a@b & password=p&dbname=d&", "a@b p h:5432 d"),
        ("postgres://u@h/d?channel_binding=require&connect_timeout=5&pgbouncer=true&schema=public", "u - h:5432 d"),
    ] {
        let Settings { user, password, address, database, .. } = settings(url, &[]);
        assert_eq!(format!("{user} {} {address} {database}", password.as_deref().unwrap_or("-")), expected);
    }
}

#[test]
fn variables_fill_in_only_what_the_url_lacks() {
    let variables = [("PGPASSWORD", "outer"), ("PGPORT", "7"), ("USER", "me")];
    let bare = settings("postgres://h", &variables);
    assert_eq!((&*bare.user, bare.password.as_deref(), &*bare.address.to_string()), ("me", Some("outer"), "h:7"));
    assert_eq!(settings("postgres://u:inner@h", &variables).password.as_deref(), Some("inner"));
}

#[test]
fn the_systems_authorities_are_never_trusted_without_a_check_of_the_name() {
    for (query, mode) in [
        ("", SslMode::Prefer),
        ("ssl=true", SslMode::Require),
        ("sslmode=require&sslrootcert=ca.pem", SslMode::VerifyCa),
        ("sslmode=verify-ca", SslMode::VerifyFull),
        ("sslmode=require&sslrootcert=system", SslMode::VerifyFull),
    ] {
        assert_eq!(settings(&format!("postgres://u@h?{query}"), &[]).ssl_mode, mode, "{query}");
    }
}

#[test]
fn a_bad_url_is_explained_without_its_password() {
    for (url, hint) in [
        ("mysql://u:hunter@h/d", "postgres://USER"),
        ("host=h password=hunter", "postgres://USER"),
        ("postgres://u:hunter/2@h/d", "%2F"),
        ("postgres://u:1?hunter=2@h/d", "%3F"),
        ("postgres://u:1?hunter=2&x=3@h/d", "%3F"),
        ("postgres://u:hunter%ff@h/d", "%25"),
        ("postgres://u:hunter%00@h/d", "%25"),
        ("postgres://u:hunter@h:99999/d", "port"),
        ("postgres://u:hunter@[::1/d", "IPv6"),
        ("postgres://u:hunter@a,b/d", "several hosts"),
        ("postgres://u:hunter@h/d?sslmod=require", "\"sslmod\""),
        ("postgres://u:hunter@h/d?sslmode=yes", "verify-full"),
        ("postgres://u:hunter@h/d?connect_timeout=soon", "seconds"),
        ("postgres://u:hunter@h/d?sslmode=verify-ca&sslrootcert=/no/such.pem", "/no/such.pem"),
    ] {
        let error = url.parse::<Database>().unwrap_err();
        assert!(error.to_string().contains(hint), "{url}: {error}");
        assert!(!format!("{error} {error:?}").contains("hunter"), "{url}: {error}");
    }
    assert!(!format!("{:?}", "postgres://u:hunter@h/d".parse::<Database>().unwrap()).contains("hunter"));
}
