//! The server as its clients see it: a real `towline serve` with real sandboxes, and a scripted model.

mod accounts;
mod ai_sdk;
mod caller;
mod channels;
mod containers;
mod data_folder;
mod frames;
mod github;
mod images;
mod inbox;
mod jobs;
mod models;
mod network;
mod openapi;
mod parking;
mod real_work;
mod recovery;
mod refusals;
mod repositories;
mod rig;
mod steering;
mod transcript;
mod transfers;
mod volumes;
