# What this farm builds: every package below, for every Python, torch and GPU set. See docs/matrix.md.
python: ["3.11", "3.12"]
torch: ["2.8.0", "2.16.0"]
gpus:
  datacenter: [sm_80, sm_90]
packages:
  causal-conv1d:
    - {version: "1.5.3.post1", torch: "<2.10"}
    - {version: "1.7.0", torch: ">=2.10"}
  mamba-ssm:
    - {version: "2.2.6.post3", torch: "<2.10"}
    - {version: "2.3.2.post1", torch: ">=2.10"}
  flash-attn:
    - {version: "2.8.3", torch: "<2.10"}
    - {version: "2.8.3.post2", torch: ">=2.10"}
  transformer-engine-torch:
    - {version: "2.11.0", torch: "<2.10"}
    - {version: "2.21.0", torch: ">=2.10"}
  wheelfarm-canary: {path: kernels/canary}
