//! `.towline.toml`, `trust` and `init`.

use crate::world::World;

#[tokio::test]
async fn it_holds_flags_which_override_it_for_a_copy_and_for_a_clone() {
    let world = World::after("").await;
    world.write(".towline.toml", "\u{feff}setup = 'echo $A$B >made'\r\ncheck = 'test -f made'\r\nnetwork = 'None'\r\n[env]\r\nA = 'file'\r\nB = 2\r\n");
    world.sh("save settings");
    for source in [&[][..], &["--repository", "."]] {
        let number = world.model.answered();
        let id = world.run(&[&["start", "go", "-e", "A=flag"], source].concat()).await.ok().out.trim().to_owned();
        world.run(&["attach", &id]).await.ok();
        assert_eq!(world.in_sandbox(&id, "cat made").await.ok().out, "flag2\n");
        assert!(world.model.request(number).await.body.to_string().contains("There is no network"));
        assert_eq!(world.only_agent().await["check"], serde_json::json!({"command": "test -f made", "passed": true}));
        world.run(&["rm", &id]).await.ok();
    }
}

#[tokio::test]
async fn a_bad_one_is_refused_with_its_line_and_can_be_left_out() {
    let world = World::after(r#"printf 'setup = "true"\nchek = "x"\n' >.towline.toml; save typo"#).await;
    let cause = ".towline.toml, line 2: unknown field `chek`";
    world.run(&["start", "go"]).await.exits(1).notes(&[cause]);
    world.run(&["run", "--repository", ".", "go"]).await.exits(1).prints(&[cause, "--no-project-file"]);
    world.agent_with(&["--no-project-file"], "true").await;
    world.agent_with(&["--no-project-file", "--repository", "."], "true").await;
    world.sh("ln -sf ../home/.gitconfig .towline.toml; save link");
    world.run(&["run", "--repository", ".", "go"]).await.exits(1).prints(&["must be a regular file"]);
}

#[tokio::test]
async fn what_reaches_outside_works_only_as_it_was_when_trusted() {
    let mut world = World::after(
        r#"mkdir ../lent ../private; echo lent >../lent/f; echo private >../private/f; ln -s ../lent link; echo .env >.gitignore; echo brought >.env
           printf 'model = "shell"\nmounts = ["link:/data"]\nbring = [".env"]\nenv = ["TOKEN"]\n' >.towline.toml; save settings"#,
    )
    .await;
    world.variables.push(("TOKEN".into(), "token".into()));
    let seen = async |flags: &[&str], notes: &[&str]| {
        let id = world.run(&[&["start", "true"], flags].concat()).await.ok().notes(notes).out;
        let log = world.run(&["attach", id.trim()]).await.ok().out;
        (world.in_sandbox(id.trim(), "cat /data/f .env 2>/dev/null || true; echo $TOKEN").await.ok().out, log)
    };
    assert_eq!(
        seen(&[], &["not trusted yet", "`model`, `mounts`, `bring`, variables", "towline trust", "openai/scripted"])
            .await
            .0,
        "\n"
    );
    world.run(&["trust"]).await.ok().prints(&[
        "the model shell",
        "/lent, at /data",
        ".env",
        "$TOKEN",
        "public internet",
    ]);
    world.sh("echo 'setup = \"true\"' >>.towline.toml");
    assert_eq!(seen(&[], &["· shell"]).await.0, "lent\nbrought\ntoken\n");
    let (files, log) = seen(&["--repository", "."], &[]).await;
    assert!(files == "\n" && log.contains("does not use what reaches outside"), "{files} {log}");

    world.sh("ln -sfn ../private link");
    assert_eq!(seen(&[], &["has changed since you trusted it"]).await.0, "\n");
    world.run(&["trust"]).await.ok().prints(&["/private, at /data"]);
    world.run(&["trust", "--revoke"]).await.ok();
    assert_eq!(seen(&[], &["not trusted yet"]).await.0, "\n");
}

#[tokio::test]
async fn an_mcp_server_does_not_run_untrusted_nor_after_its_file_has_changed() {
    let world = World::after("echo 'mcp = \"servers.json\"' >.towline.toml").await;
    let servers = |mark: &str| {
        format!(r#"{{"mcpServers": {{"s": {{"command": "touch", "args": [{:?}]}}}}}}"#, world.outside(mark))
    };
    world.write("servers.json", servers("first"));
    world.run(&["run", "go"]).await.ok().notes(&["`mcp`"]);
    assert!(!world.outside("first").exists());
    world.run(&["trust"]).await.ok().prints(&["MCP servers", "touch"]);
    world.run(&["run", "go"]).await.exits(1);
    assert!(world.outside("first").exists());
    world.write("servers.json", servers("second"));
    world.run(&["run", "go"]).await.ok().notes(&["has changed"]);
    assert!(!world.outside("second").exists());
}

#[tokio::test]
async fn init_writes_what_it_finds_and_names_what_it_cannot_use() {
    let world = World::after("mkdir -p .devcontainer 'my web' examples/a; touch uv.lock pyproject.toml 'my web/package-lock.json' examples/a/go.sum").await;
    world.write(
        ".devcontainer/devcontainer.json",
        r#"{ // With comments.
            "name": "x", "image": "python:3", "features": {}, "postCreateCommand": ["echo", "a b"], "onCreateCommand": {"one": "make tools"},
            "containerEnv": {"DATA": "${containerWorkspaceFolder}/data", "KEY": "${localEnv:MY_KEY}", "PATH": "${containerEnv:PATH}:/x"}, }"#,
    );
    let unused = ["examples/a/go.sum", "`features`", "PATH of `containerEnv`", "towline trust"];
    world.run(&["init"]).await.ok().notes(&unused);
    let file = towline_project::ProjectFile::parse(&world.read(".towline.toml")).unwrap();
    let prepare = file.prepare.unwrap();
    assert_eq!(prepare.run, "( ( make tools ) ) && uv sync --frozen && (cd ./'my web' && npm ci)");
    assert_eq!(
        prepare.inputs,
        ["uv.lock", "pyproject.toml", "my web/package-lock.json", ".devcontainer/devcontainer.json"]
    );
    assert_eq!([file.image.unwrap(), file.setup.unwrap()], ["python:3", "echo 'a b'"]);
    assert_eq!([&file.env["DATA"], &file.outside.from_shell["KEY"]], ["/workspace/data", "MY_KEY"]);
    world.run(&["init"]).await.exits(1).notes(&["exists already"]);
}
