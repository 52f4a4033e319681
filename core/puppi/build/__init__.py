"""The build, which turns a project into a manifest, a bundle and a type stub."""
