//! The test plays both the program and the database, byte by byte.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use towline_database::{Database, Error};

const V3_0: u32 = 196_608;
const CANCEL: u32 = 80_877_102;
const SSL: u32 = 80_877_103;
const GSSENC: u32 = 80_877_104;
const WELCOME: &[u8] = b"R\0\0\0\x08\0\0\0\0K\0\0\0\x0cpid!key!Z\0\0\0\x05I";
const ASK_CLEARTEXT: &[u8] = b"R\0\0\0\x08\0\0\0\x03";

struct Scene {
    program: DuplexStream,
    listener: TcpListener,
    served: JoinHandle<Result<(), Error>>,
}

impl Scene {
    async fn new(query: &str, sent: &[u8]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("postgres://keeper:hunter2@{}/shop?{query}", listener.local_addr().unwrap());
        let database: Database = url.parse().unwrap();
        let (mut program, sandbox) = duplex(1 << 16);
        program.write_all(sent).await.unwrap();
        Self { program, listener, served: tokio::spawn(async move { database.serve(sandbox).await }) }
    }

    /// The database's end, and the first message on it, less its length.
    async fn accept(&self) -> (TcpStream, Vec<u8>) {
        let (mut database, _) = self.listener.accept().await.unwrap();
        let first = body(&mut database).await;
        (database, first)
    }

    /// The ErrorResponse that the program got, and the error that was returned.
    async fn refusal(mut self) -> (String, Error) {
        while self.program.read_u8().await.unwrap() != b'E' {}
        let fields = String::from_utf8(body(&mut self.program).await).unwrap();
        assert!(fields.starts_with("SFATAL\0") && fields.ends_with("\0\0"), "{fields:?}");
        assert_eq!(self.program.read(&mut [0]).await.unwrap(), 0);
        (fields, self.served.await.unwrap().unwrap_err())
    }
}

fn opening(code: u32, body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes()[..], &code.to_be_bytes(), body].concat()
}

fn startup() -> Vec<u8> {
    opening(V3_0, b"user\0towline\0\0")
}

async fn body(stream: &mut (impl AsyncRead + Unpin)) -> Vec<u8> {
    let mut body = vec![0; stream.read_u32().await.unwrap() as usize - 4];
    stream.read_exact(&mut body).await.unwrap();
    body
}

async fn expect(stream: &mut (impl AsyncRead + Unpin), bytes: &[u8]) {
    let mut got = vec![0; bytes.len()];
    stream.read_exact(&mut got).await.unwrap();
    assert_eq!(got.escape_ascii().to_string(), bytes.escape_ascii().to_string());
}

#[tokio::test]
async fn the_program_chooses_its_settings_but_not_its_session() {
    let asked = b"user\0root\0database\0other\0replication\0true\0DateStyle\0ISO\0options\0-c b=2\0\0";
    let sent = [opening(GSSENC, b""), opening(SSL, b""), opening(V3_0, asked), b"early".to_vec()].concat();
    let mut scene = Scene::new("sslmode=disable&options=-c%20a%3D1&application_name=app", &sent).await;
    let (mut database, first) = scene.accept().await;
    let merged =
        "\0\x03\0\0DateStyle\0ISO\0application_name\0app\0database\0shop\0options\0-c a=1 -c b=2\0user\0keeper\0\0";
    assert_eq!(String::from_utf8(first).unwrap(), merged);
    database.write_all(&[WELCOME, b"last words"].concat()).await.unwrap();
    expect(&mut database, b"early").await;
    drop(database);
    expect(&mut scene.program, &[b"NN", WELCOME, b"last words"].concat()).await;
    scene.served.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_newer_protocol_is_talked_down() {
    let mut scene = Scene::new("sslmode=disable", &opening(V3_0 + 2, b"_pq_.x\0on\0\0")).await;
    expect(&mut scene.program, b"v\0\0\0\x13\0\x03\0\0\0\0\0\x01_pq_.x\0").await;
    assert_eq!(scene.accept().await.1, b"\0\x03\0\0database\0shop\0user\0keeper\0\0");
}

#[tokio::test]
async fn the_session_ends_when_the_program_leaves() {
    let mut scene = Scene::new("sslmode=disable", &startup()).await;
    let (mut database, _) = scene.accept().await;
    database.write_all(WELCOME).await.unwrap();
    expect(&mut scene.program, WELCOME).await;
    drop(scene.program);
    assert_eq!(database.read(&mut [0]).await.unwrap(), 0);
    tokio::time::pause();
    scene.served.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_bad_opening_is_refused() {
    for sent in [
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        vec![0; 8],
        opening(2 << 16, b"\0"),
        opening(V3_0, b""),
        opening(V3_0, b"user\0towline"),
        opening(V3_0, b"\0user\0root\0\0"),
        opening(CANCEL, &[0; 9]),
        opening(SSL, b"").repeat(3),
    ] {
        let (fields, error) = Scene::new("", &sent).await.refusal().await;
        assert!(fields.contains("C08P01\0") && matches!(error, Error::BadStartup(_)), "{sent:?}: {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn silence_on_either_side_is_not_waited_out() {
    assert!(matches!(Scene::new("", b"\0").await.refusal().await.1, Error::BadStartup(_)));
    assert!(matches!(Scene::new("", &startup()).await.refusal().await.1, Error::TimedOut { .. }));
}

#[tokio::test]
async fn a_database_without_tls_is_used_only_if_the_url_allows() {
    for mode in ["prefer", "require"] {
        let scene = Scene::new(&format!("sslmode={mode}"), &startup()).await;
        let (mut database, first) = scene.accept().await;
        assert_eq!(first, SSL.to_be_bytes());
        database.write_all(b"N").await.unwrap();
        match mode {
            "prefer" => assert!(body(&mut database).await.starts_with(&V3_0.to_be_bytes())),
            _ => assert!(matches!(scene.refusal().await.1, Error::NoTls)),
        }
    }
}

#[tokio::test]
async fn a_password_that_the_database_quotes_is_hidden() {
    let scene = Scene::new("sslmode=disable", &startup()).await;
    let (mut database, _) = scene.accept().await;
    database.write_all(ASK_CLEARTEXT).await.unwrap();
    expect(&mut database, b"p\0\0\0\x0chunter2\0").await;
    database.write_all(b"E\0\0\0\x19C28P01\0Mbad hunter2\0\0").await.unwrap();
    let (fields, error) = scene.refusal().await;
    assert!(fields.contains("C28P01\0Mbad ***\0"), "{fields:?}");
    assert_eq!(error.to_string(), "the database refused the login: bad ***");
}

#[tokio::test]
async fn a_database_that_misbehaves_gets_no_password() {
    for (query, answer, hint) in [
        ("", &b"HTTP/1.1 400 Bad Request\r\n"[..], "not PostgreSQL's"),
        ("", b"R\0\0\0\0", "not PostgreSQL's"),
        ("", b"R\0\0\0\x08\0\0\0\x07", "pg_hba.conf"),
        ("channel_binding=require", ASK_CLEARTEXT, "channel binding"),
        ("channel_binding=require", WELCOME, "channel binding"),
    ] {
        let scene = Scene::new(&format!("sslmode=disable&{query}"), &startup()).await;
        let (mut database, _) = scene.accept().await;
        database.write_all(answer).await.unwrap();
        let (fields, _) = scene.refusal().await;
        assert!(fields.contains(hint), "{fields:?}");
        assert!(!matches!(database.read(&mut [0]).await, Ok(1)));
    }
}
