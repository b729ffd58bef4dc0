"""Times zendnnl beside its peers and the machine's limits. `tools/peers/run` sets it up."""
