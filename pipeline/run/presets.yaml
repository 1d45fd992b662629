# The LAS-VAD paper's settings (its section 4.1), which are the same for CLIP, I3D and C3D features.
# Where it gives no size, VadCLIP's for that benchmark is used, since the paper builds on VadCLIP.
ucf-crime: &paper
  site_model: false
  epochs: 10
  batch_size: 64
  learning_rate: 2.0e-5
  average_weights: false
  long_videos: pooled
  best_crop: false
  lasvad: &head
    width: 512
    layers: 2
    attention_heads: 1
    window_steps: 8
    input_dropout: 0.0
    motion: false
    smoothing_steps: 0
    graph_temperature: 1.0
    text_prior: false
    text_temperature: 0.07
    normal_bag: easiest
    consistency_weight: 0.3
    prototype_momentum: 0.1
    contrast_weight: 1.0
    acc_quantile: null
    acc_threshold: 0.9
    rectification: 0.5
    pseudo_label_weight: 1.0
  events:
    video_threshold: 0.1
    snippet_threshold: 0.2
xd-violence:
  <<: *paper
  lasvad:
    <<: *head
    layers: 1
    window_steps: 64
# The paper has no ShanghaiTech result; its clips are short, like UCF-Crime's window.
shanghaitech: *paper
# TACnet as its authors train it, but for a pair of videos a step, where they take one, and 50 epochs of their
# 300, by when the rates are a thousandth. Use it with `--recipe tacnet --finetune`.
tacnet:
  site_model: false
  head: tacnet
  epochs: 50
  batch_size: 2
  learning_rate: 1.0e-5
  decay_epochs: [20, 30, 40]
  average_weights: false
  max_steps: 32
  long_videos: pooled
  tacnet:
    input_dropout: 0.0
    motion: false
  backbone:
    blocks: all
    learning_rate: 1.0e-6
    batch_size: 2
    jitter: 0.0
    min_zoom: 1.0
    lighting: 0.0
