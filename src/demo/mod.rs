pub fn play(_: Option<String>) -> anyhow::Result<()> {
    Ok(())
}
