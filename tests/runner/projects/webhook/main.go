// An operator that has nothing but a validating webhook and a conversion.
package main

import (
	"encoding/json"
	"flag"
	"log"
	"net/http"
)

type object = map[string]any

func serve(path string, answer func(request object) object) {
	http.HandleFunc(path, func(writer http.ResponseWriter, call *http.Request) {
		var review object
		_ = json.NewDecoder(call.Body).Decode(&review)
		request := review["request"].(object)
		response := answer(request)
		response["uid"], review["response"] = request["uid"], response
		_ = json.NewEncoder(writer).Encode(review)
	})
}

func main() {
	port, certs := flag.String("webhook-port", "9443", ""), flag.String("certs", "", "")
	flag.Parse()
	serve("/validate", func(request object) object {
		return object{"allowed": request["name"] != "weed", "status": object{"message": "no weeds"}}
	})
	serve("/convert", func(request object) object {
		for _, bed := range request["objects"].([]any) {
			bed.(object)["apiVersion"], bed.(object)["converted"] = request["desiredAPIVersion"], "yes"
		}
		return object{"convertedObjects": request["objects"], "result": object{"status": "Success"}}
	})
	log.Fatal(http.ListenAndServeTLS("127.0.0.1:"+*port, *certs+"/tls.crt", *certs+"/tls.key", nil))
}
