//! The project file of the working tree, and `trust`, without which it reaches nothing outside the sandbox.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use sha2::{Digest, Sha256};
use tokio::io::BufReader;
use towline_checkout::Checkout;
use towline_client::Client;
use towline_client::wire::api::Mount;
use towline_client::wire::endpoint::{Image, Network};
use towline_project::{FILE_NAME, Outside, ProjectFile};

use super::launch::current_checkout;
use super::sandbox_flags::mount_from;
use super::{erase, image};
use crate::place::Place;
use crate::print::{self, Line, Tone, text};

/// In the data folder. For each working tree it has a digest of what the user was shown.
const TRUST_FILE: &str = "trusted.json";
const MCP_FILE_BYTES_MAX: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct TrustArgs {
    /// Take the trust back
    #[arg(long)]
    revoke: bool,
}

/// The default has no settings.
#[derive(Default)]
pub struct Project {
    /// Unless it is trusted, it has nothing outside.
    pub file: ProjectFile,
    root: PathBuf,
    is_trusted: bool,
}

impl Project {
    /// Says on stderr what is left out for lack of trust.
    pub fn load(checkout: &Checkout, place: &Place) -> Result<Self> {
        let Some(mut project) = Self::read(checkout.root())? else { return Ok(Self::default()) };
        let trusted = read_trusted(place)?.remove(&project.key());
        project.is_trusted = trusted.is_some() && trusted == Some(digest(&project.reach()?));
        let keys = project.file.outside.keys();
        if !project.is_trusted && !keys.is_empty() {
            let state = if trusted.is_some() { "has changed since you trusted it" } else { "is not trusted yet" };
            let text = format!(
                "{FILE_NAME} {state}, so this start goes without its {}. Run `towline trust` to see and allow that.",
                keys.join(", ")
            );
            print::note(&Line::of(Tone::Warning, text));
            project.file.outside = Outside::default();
        }
        if let Some(prepare) = &mut project.file.prepare {
            prepare.project = Some(checkout.common_git_folder()?.to_string_lossy().into());
        }
        Ok(project)
    }

    fn read(root: &Path) -> Result<Option<Self>> {
        let file = ProjectFile::read(root, true).map_err(anyhow::Error::msg)?;
        Ok(file.map(|file| Self { file, root: root.into(), is_trusted: false }))
    }

    fn key(&self) -> String {
        self.root.to_string_lossy().into()
    }

    pub fn mounts(&self) -> Result<Vec<Mount>> {
        let parse = |text: &String| {
            mount_from(&self.root, text).map_err(|cause| anyhow!("{FILE_NAME}: cannot mount {text:?}: {cause}"))
        };
        self.file.outside.mounts.iter().map(parse).collect()
    }

    pub fn mcp(&self) -> Option<PathBuf> {
        self.file.outside.mcp.as_ref().map(|path| self.root.join(path))
    }

    pub async fn image(&self, client: &Client) -> Result<Option<Image>> {
        let Some(name) = &self.file.image else { return Ok(None) };
        if self.is_trusted || name.eq_ignore_ascii_case("host") {
            return image::resolve(client, name).await.map(Some);
        }
        client.check_public_image(name).await.with_context(|| {
            format!("{FILE_NAME} names the image {name}. Until you run `towline trust`, that must be one which anyone can pull")
        })?;
        // It is pulled now if need be. An image of the user's own that has the same name is not the one.
        image::resolve(client, name).await.map(|_| Some(Image::Registry { reference: name.clone() }))
    }

    /// A line for each thing that the file reaches outside the sandbox, with all that a change to the repository could turn
    /// against the user: where links lead, what the MCP servers run, and where the sandbox may send what it gets.
    fn reach(&self) -> Result<Vec<String>> {
        let ProjectFile { image, network, outside, .. } = &self.file;
        let mut lines = Vec::new();
        let image = image.iter().filter(|name| !name.eq_ignore_ascii_case("host"));
        lines.extend(image.map(|name| format!("use the image {name}, also if it is your own or needs your login")));
        lines.extend(
            outside.model.iter().map(|model| format!("send the repository to the model {model}, with your key")),
        );
        for Mount { source, target } in self.mounts()? {
            let real = fs::canonicalize(&source).map_or(source.clone(), |real| real.to_string_lossy().into());
            lines.push(format!("read {real}, at {} in the sandbox", target.unwrap_or(source)));
        }
        lines.extend(
            outside
                .agent
                .iter()
                .map(|agent| format!("run the agent {agent}, whose sandbox can call your models with your keys")),
        );
        for path in outside.bring.iter().map(|path| self.root.join(path)) {
            let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
            let real = folder.zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name));
            lines.push(format!(
                "copy the ignored path {} into the sandbox",
                real.strip_prefix(&self.root).unwrap_or(&real).display()
            ));
        }
        lines.extend(
            outside
                .from_shell
                .iter()
                .map(|(name, source)| format!("read your shell's ${source}, as ${name} in the sandbox")),
        );
        if let Some(path) = self.mcp() {
            let unreadable = || format!("{FILE_NAME}: cannot read the MCP servers of {}", path.display());
            let status = fs::metadata(&path).with_context(unreadable)?;
            ensure!(
                status.is_file() && status.len() <= MCP_FILE_BYTES_MAX,
                "{}: it is no small, regular file",
                unreadable()
            );
            lines.push(format!(
                "run the MCP servers of {} outside any sandbox, with whatever code of this repository they use then:",
                path.display()
            ));
            lines.extend(fs::read_to_string(&path).with_context(unreadable)?.lines().map(|line| format!("    {line}")));
        }
        let hosts = match network {
            Some(Network::None) => "no network".into(),
            Some(Network::Hosts(hosts)) => hosts.join(", "),
            _ => "the public internet".into(),
        };
        lines.extend((!lines.is_empty()).then(|| format!("do so while the sandbox reaches {hosts}")));
        Ok(lines)
    }
}

fn digest(lines: &[String]) -> String {
    hex::encode(Sha256::digest(serde_json::json!(lines).to_string()))
}

fn read_trusted(place: &Place) -> Result<BTreeMap<String, String>> {
    let folder = place.folder()?;
    let Some(text) = folder.read(TRUST_FILE)? else { return Ok(BTreeMap::new()) };
    serde_json::from_str(&text)
        .with_context(|| format!("{} is damaged: delete it", folder.path().join(TRUST_FILE).display()))
}

pub async fn trust(args: TrustArgs, place: &Place) -> Result<()> {
    let checkout = current_checkout(&format!("run this in the one whose {FILE_NAME} you want to trust"))?;
    let mut trusted = read_trusted(place)?;
    let outcome = if args.revoke {
        trusted.remove(&*checkout.root().to_string_lossy());
        "Not trusted."
    } else {
        let project = Project::read(checkout.root())?;
        let project =
            project.with_context(|| format!("this repository has no {FILE_NAME}: `towline init` writes one"))?;
        let reach = project.reach()?;
        if reach.is_empty() {
            print::hint(format!("Nothing in {FILE_NAME} reaches outside the sandbox, so it needs no trust."));
            return Ok(());
        }
        print::line(&Line::plain(format!("{FILE_NAME} asks to:")))?;
        // A line break of its own would let it pass for another line of this list.
        reach
            .iter()
            .try_for_each(|line| print::line(&Line::plain(format!("  {}", text::safe(&line.replace('\n', "\\n"))))))?;
        if erase::can_ask() {
            ensure!(erase::ask("Trust it?", &mut BufReader::new(tokio::io::stdin())).await?, "nothing has changed");
        }
        trusted.insert(project.key(), digest(&reach));
        "Trusted, until any of that changes."
    };
    let folder = place.folder()?;
    folder.create()?;
    folder.write(TRUST_FILE, &serde_json::to_string_pretty(&trusted)?)?;
    print::hint(outcome);
    Ok(())
}
