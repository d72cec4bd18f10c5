# model_config.dpt.gap.prior, with `type: grad_cam`. configs/backbones/blip.yaml describes these.
weights: ${oc.env:BLIP_WEIGHTS,Salesforce/blip-vqa-base}
image_size: null
attention_layer: null
