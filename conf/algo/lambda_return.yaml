defaults:
  - parts/common@_here_
  - _self_

name: lambda_return
rule: lambda_return
lam: 0.8
