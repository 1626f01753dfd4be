probes: {custom_nodes: probes}
