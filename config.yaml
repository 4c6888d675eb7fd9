# `sgdstream run` reads this file when it is given no source. docs/configuration.md has every key.
source:
  address: river:Phishing  # 1,250 web pages, each a phishing page or not; river's wheel carries it.
  rate: 250                # Samples a second, so that the loss can be watched as it falls.
output: out                # A directory, or kafka://HOST:PORT/TOPIC.
metrics:
  window: 200              # Samples in the rolling loss.
